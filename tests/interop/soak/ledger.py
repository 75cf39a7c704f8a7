"""What was sent, what was acknowledged, and what each receiver got."""

from collections import Counter
from threading import Lock

from helpers.bulk import KIB, numbered

# The size of each sender's messages. Its place here is the first digit of their numbers.
SIZES = {
    "amqp": 12 * KIB,
    "mqtt-1": 300,
    "mqtt-2": 2 * KIB,
    "stomp": 6 * KIB,
    "json": 3 * KIB,
    "http": KIB,
}
SENDERS, SPAN = list(SIZES), 10**8
# The sender, and the receiver, between which QoS 2 holds all the way.
EXACTLY_ONCE = "mqtt-2"


class Ledger:
    def __init__(self):
        self._lock, self._acknowledged, self._got = Lock(), set(), {}
        self._next = {name: place * SPAN for place, name in enumerate(SENDERS)}
        self.duplicates, self.faults = Counter(), []

    def fault(self, text):
        self.faults.append(text)
        print(f"FAULT: {text}", flush=True)

    def add_receiver(self, name):
        self._got[name] = set()

    def next_number(self, sender):
        return self._next[sender]

    def issue(self, sender, count):
        """Numbers that may arrive from now on."""
        self._next[sender] += count
        return range(self._next[sender] - count, self._next[sender])

    def acknowledge(self, numbers):
        with self._lock:
            self._acknowledged.update(numbers)

    def _number_of(self, body):
        """None, unless these very bytes were sent."""
        if body[2:11].isdigit() and (number := int(body[2:11])) // SPAN < len(SENDERS):
            sender = SENDERS[number // SPAN]
            if number < self._next[sender] and body == numbered(number, SIZES[sender]):
                return number
        return None

    def receive(self, receiver, body):
        if (number := self._number_of(body)) is None:
            return self.fault(f"{receiver} got what nobody sent: {len(body)} bytes, {body[:40]}")
        with self._lock:
            is_again = number in self._got[receiver]
            self._got[receiver].add(number)
            self.duplicates[receiver] += is_again
        if is_again and receiver == SENDERS[number // SPAN] == EXACTLY_ONCE:
            self.fault(f"{receiver} got message {number} twice at QoS 2")

    def acknowledged(self):
        """The count for each sender."""
        with self._lock:
            counts = Counter(number // SPAN for number in self._acknowledged)
        return {name: counts[place] for place, name in enumerate(SENDERS)}

    def received(self):
        return {name: len(got) for name, got in self._got.items()}

    def missing(self):
        """The acknowledged numbers that each receiver still lacks."""
        with self._lock:
            return {name: sorted(self._acknowledged - got) for name, got in self._got.items()}

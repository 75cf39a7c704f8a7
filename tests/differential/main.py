"""Plays seeded random sequences against Warren and RabbitMQ, and compares the answers."""

import argparse
import sys
from collections import Counter

from broker import Broker
from generate import Generator
from play import Difference, Game
from shrink import shrink
from steps import HASHED
from wire import Address

# A difference counts only if it shows again with each of these waits after every step.
PAUSES_S = [0.01, 0.03]


def address(text: str) -> Address:
    host, port = text.rsplit(":", 1)
    return host.strip("[]"), int(port)


def seeds(text: str) -> range:
    first, _, last = text.partition("..")
    if not (chosen := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return chosen


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/differential/run", description=__doc__)
    parser.add_argument("--warren", type=address, required=True, metavar="HOST:PORT")
    parser.add_argument("--rabbitmq", type=address, required=True, metavar="HOST:PORT")
    parser.add_argument(
        "--seeds", type=seeds, default="1..100", metavar="A..B", help="inclusive; default 1..100"
    )
    parser.add_argument("--steps", type=int, default=150, metavar="N", help="a seed; default 150")
    return parser.parse_args()


def report(seed: int, difference: Difference) -> None:
    print(f"\nSeed {seed} differs at the last of these steps:")
    for step in [*difference.steps[:-1], difference.case.step]:
        print(f"  {step}")
    for pair in difference.case.pairs():
        print(pair.subject)
        print(f"  Warren:   {pair.ours or 'nothing'}\n  RabbitMQ: {pair.theirs or 'nothing'}")
    sys.stdout.flush()


def tabulate(title: str, counts: Counter[str]) -> None:
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"{count:9}  {name}")


def main() -> int:
    options = read_options()
    brokers = Broker(options.warren), Broker(options.rabbitmq)
    has_hashed = True
    for broker in brokers:
        broker.clean()
        has_hashed &= broker.knows_exchange_type(HASHED)
        broker.clean()

    answers, known = Counter(), Counter()
    steps, ended_early, differing, raced = 0, 0, [], []
    for seed in options.seeds:
        sequence = Generator(seed, has_hashed).sequence(options.steps)
        for pause_s in [0, *PAUSES_S]:
            game = Game(*brokers, pause_s)
            if not (difference := game.play(sequence, drain=True)):
                break
        steps += len(game.model.history)
        ended_early += game.has_ended_early
        answers += game.answers
        known += game.known
        if difference:
            differing.append(seed)
            report(seed, shrink(difference, lambda it: Game(*brokers, 0.002).play(it, drain=False)))
        elif pause_s:
            raced.append(seed)

    tabulate("Answers that agreed", answers)
    tabulate("Known differences", known)
    print(f"\n{len(options.seeds)} seeds, {steps} steps")
    print(f"Seeds ended early by a known difference: {ended_early}")
    print(f"Seeds that agreed only when played more slowly: {raced or 'none'}")
    print(f"Seeds with an unlisted difference: {differing or 'none'}")
    return 1 if differing else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        print(f"tests/differential/run: a broker did not answer: {error}", file=sys.stderr)
        sys.exit(2)

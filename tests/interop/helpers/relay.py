"""A network between a client and the broker, which a test can break."""

import socket
from contextlib import suppress
from threading import Lock, Thread

from .common import HOST


class Relay:
    """Passes connections on to the port `target`, or hangs up on them while that is None."""

    def __init__(self, target, host=HOST):
        self._target, self._host, self._lock = target, host, Lock()
        self._is_swallowing, self.passed_bytes = False, 0
        self._sockets, self._silenced = [], set()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Ends every connection, and takes no new one until `mend`."""
        with self._lock:
            self._target = None
            while self._sockets:
                _hang_up(self._sockets.pop())

    def mend(self, target):
        with self._lock:
            self._target = target
            if self._is_swallowing:
                self._is_swallowing = False
                # They have lost bytes, and TCP would rather end them than go on.
                for sock in self._silenced:
                    _hang_up(sock)

    def swallow(self):
        """Drops all that is sent, on new connections too, until `mend`."""
        with self._lock:
            self._is_swallowing = True
            self._silenced.update(self._sockets)

    def silence(self):
        """Leaves the present connections open, and drops all that is sent on them."""
        with self._lock:
            self._silenced.update(self._sockets)

    def close(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def note(self, _source, data):
        self.passed_bytes += len(data)

    def _accept(self):
        with suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, client):
        with self._lock:
            if self._target is None:
                return client.close()
            try:
                broker = socket.create_connection((self._host, self._target))
            except ConnectionError:
                return client.close()
            self._sockets += [client, broker]
            for sock in (client, broker):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._is_swallowing:
                self._silenced.update((client, broker))
        for ends in [(client, broker), (broker, client)]:
            Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self._silenced:
                    self.note(source, data)
                    sink.sendall(data)
        if source not in self._silenced:
            _hang_up(sink)


def _hang_up(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)

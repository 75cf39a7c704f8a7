"""Watches a broker's writes and syncs, and tampers with the syncs."""

import re

from .common import eventually, tool

CALLS = "fdatasync,pwrite64,write,writev,sendto,sendmsg"


class Trace:
    def __init__(self, path, tamper, only=None):
        """`tamper` is what strace's inject= does to fdatasync; `only` limits it all to one file."""
        self._path = path
        self.command = [tool("strace", "strace"), "-D", "-f", "-q", "-y", "-s", "256", "-o", path]
        self.command += ["-e", f"trace={CALLS}", "-e", f"inject=fdatasync:{tamper}"]
        self.command += ["-P", only] if only else []

    def events(self, process):
        """Once the process has ended, what it did in order, as a string.

        `w` is the write of a numbered message to a segment, `s` the successful end of a segment's
        sync, `F` a failed one, and `a` the start of a write to a socket.
        """
        last_line = re.compile(rf"^{process.pid} +\+\+\+ ", re.M)
        eventually(lambda: bool(last_line.search(self._path.read_text())))
        events, syncing = "", set()
        for line in self._path.read_text().splitlines():
            thread, call = line.split(None, 1)
            if re.match(r"pwrite64\(\d+<[^>]*\.log>.*<#\d{9}>", call):
                events += "w"
            elif re.match(r"(write|writev|sendto|sendmsg)\(\d+<socket:", call):
                events += "a"
            elif re.match(r"fdatasync\(\d+<[^>]*\.log>", call):
                syncing.add(thread)
            if thread in syncing and (result := re.search(r"\) += (-?\d+)", call)):
                syncing.remove(thread)
                events += "s" if result[1] == "0" else "F"
        return events

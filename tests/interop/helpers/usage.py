"""What a process takes of the machine, as /proc tells it."""

import os
import re
from pathlib import Path


class Usage:
    def __init__(self, pid):
        self._folder = Path(f"/proc/{pid}")

    def _status(self, field):
        found = re.search(rf"{field}:\s+(\d+) kB", (self._folder / "status").read_text())
        if not found:
            raise ProcessLookupError("the process has ended")
        return int(found[1]) << 10

    def memory(self):
        return self._status("VmRSS")

    def peak_memory(self):
        return self._status("VmHWM")

    def heap(self):
        """Resident memory without the program's own pages, which come and go with the cache."""
        return self._status("RssAnon")

    def descriptors(self):
        return len(os.listdir(self._folder / "fd"))

    def cpu_seconds(self):
        fields = (self._folder / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

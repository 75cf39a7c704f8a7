"""A small file system that a test can fill."""

import errno
import os
import subprocess
from pathlib import Path

from .common import tool

MOUNT = 'mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && exec cat'


class Volume:
    """A tmpfs in a private mount namespace, which ends with the process that holds it.

    That process ends with its input, and so with the tests. Others reach `path` through /proc.
    """

    def __init__(self, mount_point, size):
        mount_point.mkdir()
        tool("mount", "mount")
        self._holder = subprocess.Popen(
            [tool("unshare", "util-linux"), "-rm", "sh", "-c", MOUNT, "sh", str(size), mount_point],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        said = self._holder.stdout.readline()
        assert said == "mounted\n", f"'unshare -rm' must be allowed to mount a tmpfs: {said}"
        self.path = Path(f"/proc/{self._holder.pid}/root{mount_point}")
        self._ballast = self.path / "ballast"
        stats = os.statvfs(self.path)
        assert stats.f_blocks * stats.f_frsize == size, "this is not the small volume"

    def free(self):
        stats = os.statvfs(self.path)
        return stats.f_bavail * stats.f_frsize

    def fill(self, leaving=0):
        """Takes the free space, as another program would."""
        with self._ballast.open("ab", buffering=0) as ballast:
            while (wanted := self.free() - leaving) > 0:
                try:
                    ballast.write(bytes(min(wanted, 4 << 20)))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

    def release(self):
        self._ballast.unlink()

    def close(self):
        self._holder.communicate()

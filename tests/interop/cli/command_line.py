"""Runs the commands of the warren binary, in pipes or on a terminal."""

import json
import os
import pty
import re
import select
import shlex
import subprocess
import termios
from collections import namedtuple
from subprocess import DEVNULL, PIPE

from helpers.common import WAIT, eventually, tool
from helpers.warren import PROCESS_WAIT, PROGRAM

FAILED, USAGE, UNREACHABLE, DENIED, NOT_FOUND, NOT_ROUTED, TIMED_OUT, ALARM = range(1, 9)
HOSTILE = "\x1b[2J\x9b\x07\u202e"
ESCAPED = r"\u{1b}[2J\u{9b}\u{7}\u{202e}"

Done = namedtuple("Done", "output errors")


def words(line):
    """A line is split as a shell would, unless it is a list already."""
    return shlex.split(line) if isinstance(line, str) else line


class Cli:
    """Keyword arguments in capitals are variables, without their WARREN_."""

    def __init__(self, **variables):
        self.variables = variables

    def but(self, **variables):
        return Cli(**{**self.variables, **variables})

    @property
    def env(self):
        own = {f"WARREN_{name}": str(value) for name, value in self.variables.items()}
        return {"PATH": os.environ["PATH"], "TERM": "xterm", **own}

    def run(self, line, code=0, stdin=b""):
        done = subprocess.run(
            [PROGRAM, *words(line)],
            env=self.env,
            input=stdin,
            capture_output=True,
            timeout=PROCESS_WAIT,
        )
        assert done.returncode == code, done
        return Done(done.stdout, done.stderr.decode())

    def __call__(self, line, code=0, stdin=b""):
        return self.run(line, code, stdin).output.decode()

    def json(self, line, code=0, stdin=b""):
        [only_line] = self([*words(line), "--json"], code, stdin).splitlines()
        return json.loads(only_line)

    def table(self, line):
        """Returns the rows, each by the titles of its columns."""
        rows = [re.split(r"  +", row.strip()) for row in self(line).splitlines()]
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]

    def column(self, line, title):
        return [row[title] for row in self.table(line)]

    def complaint(self, line, code=FAILED, stdin=b""):
        """Returns the one line with which it fails."""
        [complaint] = self.run(line, code, stdin).errors.splitlines()
        assert complaint.startswith("warren: ")
        return complaint


class Running:
    """A command whose stderr is a terminal, as are stdin and stdout unless they are given."""

    def __init__(self, cli, line, stdin=None, stdout=None):
        self._keyboard, terminal = pty.openpty()
        self.screen = ""
        as_controlling = [] if stdin else [tool("setsid", "util-linux"), "--ctty"]
        self.process = subprocess.Popen(
            [*as_controlling, PROGRAM, *words(line)],
            env=cli.env,
            stdin=stdin or terminal,
            stdout=stdout or terminal,
            stderr=terminal,
            bufsize=0,
        )
        os.close(terminal)

    def _read(self):
        assert select.select([self._keyboard], [], [], WAIT)[0], f"stuck at {self.screen!r}"
        try:
            self.screen += os.read(self._keyboard, 1 << 16).decode(errors="replace")
        except OSError:
            return False
        return True

    def shows(self, text):
        while text not in self.screen:
            assert self._read(), f"ended at {self.screen!r}"
        return self

    def type(self, text):
        os.write(self._keyboard, text.encode())
        return self

    def type_secret(self, text):
        eventually(lambda: termios.tcgetattr(self._keyboard)[3] & termios.ECHO, 0)
        return self.type(f"{text}\n")

    def line(self):
        """The next of a piped stdout."""
        assert select.select([self.process.stdout], [], [], WAIT)[0], "no output"
        return self.process.stdout.readline()

    def ends(self, code=0):
        while self._read():
            pass
        assert self.process.wait(WAIT) == code, self.screen
        return self

    def close(self):
        with self.process:
            self.process.kill()
        os.close(self._keyboard)


PIPED = {"stdin": DEVNULL, "stdout": PIPE}

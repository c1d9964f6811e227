"""The gateway's handle on the reaper, a small process that ends its children if the gateway is killed."""

import contextlib
import itertools
import os
import subprocess
import sys

from toolscore.common import reaping
from toolscore.process.detached import start_detached


class Reaper:
    """Keeps the reaper (`common/reaping.py`) told of the gateway's children. It starts with the first child."""

    def __init__(self) -> None:
        self._mark = os.urandom(8).hex()
        self._numbers = itertools.count()
        self._groups: set[int] = set()
        self._has_containers = False
        self._process: subprocess.Popen[bytes] | None = None

    def new_mark(self) -> str:
        """A value for a child's environment, by which it and its descendants can be found."""
        self._report()
        return f"{self._mark}-{next(self._numbers)}-"

    def watch_containers(self) -> str:
        """Have containers removed too. Returns the label that marks a container as this gateway's."""
        self._has_containers = True
        self._report()
        return self._mark

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._report()

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._report()

    def close(self) -> None:
        if self._process:
            self._process.communicate(None if self._groups else b"done\n")
            self._process = None

    def _report(self) -> None:
        """Send the reaper the current list of what it would have to end, starting it if need be."""
        if self._process and self._process.poll() is not None:
            self._process.communicate()  # it was killed; this closes the pipe to it
            self._process = None
        if self._process is None:
            self._process = start_detached(
                [sys.executable, "-P", reaping.__file__, self._mark],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
        assert self._process.stdin
        words = [str(group) for group in self._groups]
        if self._has_containers:
            words.append("containers")
        with contextlib.suppress(OSError):
            self._process.stdin.write(" ".join(words).encode() + b"\n")

"""The gateway's handle on the reaper, a small process that ends its children if the gateway is killed."""

import contextlib
import itertools
import os
import subprocess
import sys

from toolscore.common import reaping


class Reaper:
    """The gateway's end of the process in `reaping`. It is started along with the first child."""

    def __init__(self) -> None:
        self._mark = os.urandom(8).hex()
        self._numbers = itertools.count()
        self._groups: set[int] = set()
        self._has_containers = False
        self._process: subprocess.Popen[bytes] | None = None

    def new_mark(self) -> str:
        self._report()
        return f"{self._mark}-{next(self._numbers)}-"

    def watch_containers(self) -> str:
        """The label that marks a container as this gateway's."""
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
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", reaping.__file__, self._mark],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        assert self._process.stdin
        with contextlib.suppress(OSError):
            words = [*map(str, self._groups), *(["containers"] if self._has_containers else [])]
            self._process.stdin.write(" ".join(words).encode() + b"\n")

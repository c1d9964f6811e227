"""Serializing writes, so that no edit is made from content that another is replacing."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from toolscore import ToolError

WAIT_SECONDS = 30.0
POLL_SECONDS = 0.005


class WriteLock:
    """A lock that holds among this server's threads, and among all the sandboxes that see the same folder.

    It locks the workspace's or the mount's folder itself, so it leaves no file there.
    """

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = sorted(roots, reverse=True)  # a mount comes before the folder that it is in
        self._among_threads = threading.Lock()

    @contextlib.contextmanager
    def held_for(self, path: Path) -> Iterator[None]:
        root = next(each for each in self._roots if path.is_relative_to(each))
        with self._among_threads, contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # Windows and some network file systems cannot lock a folder
                descriptor = os.open(root, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
                stack.callback(os.close, descriptor)
                _wait_for_lock(descriptor, root)
            yield


def _wait_for_lock(descriptor: int, root: Path) -> None:
    """This polls, because any program that sees the folder could hold its lock for ever."""
    if sys.platform == "win32":
        return
    import fcntl

    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(POLL_SECONDS)
    raise ToolError(f"Nothing was changed: another program has had {root} locked for {WAIT_SECONDS:g} s. Try again.")

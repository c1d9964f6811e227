"""Telling the agent about the jobs that were running when the server last stopped."""

import contextlib
import os
from pathlib import Path

from toolscore.common.text import printable, shorten


class LostJobs:
    """Keeps a file with a line for each running job. The lines that a new server finds there are of lost jobs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._running: dict[int, str] = {}
        self._lost: list[str] = []  # these stay in the file until the agent has been told

    def note_running(self, number: int, command: str) -> None:
        """A command counts once it has outlasted its call. Before that, the call itself would fail."""
        self._running[number] = f"job {number} ({printable(shorten(' '.join(command.split()), 60))})"
        self._save()

    def note_end(self, number: int) -> None:
        if self._running.pop(number, None):
            self._save()

    def take_notice(self) -> str:
        """A line for the top of the next result, or empty text."""
        with contextlib.suppress(OSError, ImportError):  # Windows has no fcntl
            self._open()
        if not self._lost:
            return ""
        lost, self._lost = self._lost, []
        self._save()
        return f"[The shell was restarted, and its running jobs were lost: {', '.join(lost)}. Files are kept.]\n"

    def _open(self) -> int:
        if self._descriptor is None:
            import fcntl

            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
            # Every server holds a shared lock. If the workspace has another, the jobs are that one's, and still run.
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lost = os.read(self._descriptor, 2**14).decode(errors="replace").splitlines()
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        return self._descriptor

    def _save(self) -> None:
        with contextlib.suppress(OSError):  # a full disk should not also cost the command
            descriptor = self._open()
            lines = "\n".join([*self._lost, *self._running.values()]).encode(errors="replace")
            os.pwrite(descriptor, lines, 0)
            os.ftruncate(descriptor, len(lines))

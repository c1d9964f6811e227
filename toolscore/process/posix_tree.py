"""A child and all that it starts, on Linux and macOS. `windows_tree.py` has the same class for Windows."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from toolscore.common import reaping
from toolscore.common.threads import in_thread
from toolscore.process.reaper import Reaper

if TYPE_CHECKING:
    import psutil


class ProcessTree:
    """Finds the processes by their group, their ancestry and a mark. If the gateway is killed, the reaper ends them."""

    def __init__(self, reaper: Reaper) -> None:
        self.options: dict[str, Any] = {"start_new_session": True}  # for `subprocess_exec`
        self._reaper = reaper
        self._mark = reaper.new_mark()
        self._descendants: set[psutil.Process] = set()

    def prepare(self, command: Sequence[str]) -> tuple[Sequence[str], dict[str, str]]:
        """The command to start for this one, and the variables to add to its environment."""
        return command, {reaping.MARK_VARIABLE: self._mark}

    def add(self, pid: int) -> None:
        self._group = pid
        self._reaper.watch(pid)

    def resume(self) -> None:
        """Only on Windows does the child start suspended."""

    async def note_descendants(self) -> None:
        """Call this before the child exits, when their ancestry is lost."""
        self._descendants = await in_thread(reaping.find, self._mark, [self._group])

    async def end(self, exited: asyncio.Future[int], grace: float) -> None:
        await in_thread(reaping.end, self._mark, [self._group], grace, self._descendants)

    def close(self) -> None:
        self._reaper.forget(self._group)

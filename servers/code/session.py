"""The life of a workspace's kernel."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolscore.common.workspace import BusyLock, WorkspaceEnv

from .._shared.processes import describe_status
from .._shared.resource_limits import ResourceLimits
from .._shared.workspace_python import WorkspacePython
from .cell import Cell
from .changes import FileChanges, file_time
from .history import RESTART, CellHistory
from .kernel import Kernel

INTERRUPT_SECONDS = (1.5, 2.5)  # to obey each SIGINT
STATE_LOST = "All variables and imports were lost; files and installed packages are kept."


class KernelSession:
    """Runs one cell at a time, and starts a new kernel when the last one has died or been reset."""

    def __init__(self, env: WorkspaceEnv, environment: WorkspacePython) -> None:
        self.history = CellHistory(Path(env.home, "cells.jsonl"))
        self.latest: Cell | None = None
        self.notices: list[str] = []  # for the top of the next result
        self._root = Path(env.root)
        self._python = environment
        self._limits = ResourceLimits(env)
        self._counts = self._limits.counts()
        self._changes = FileChanges(self._root)
        self._kernel: Kernel | None = None
        self._is_listening = False
        self._has_run = not self.history.is_empty
        self._owes_notice = self._has_run  # an earlier process of this workspace had a kernel
        self._next: Cell | None = None
        self._began = 0

    @property
    def running(self) -> Cell | None:
        return self.latest if self.latest and not self.latest.ended.done() else None

    def start_kernel(self, on_wait: Callable[[], None] = lambda: None) -> Kernel:
        """Return the kernel. If there is none yet, this blocks while one starts."""
        if self._kernel is None:
            kernel = Kernel(self._python.python(), self._root, self._python.variables)
            kernel.await_start(on_wait)
            self._kernel = kernel
            self._is_listening = False
        return self._kernel

    def run(self, code: str, on_wait: Callable[[], None]) -> Cell:
        if self._kernel and not self._kernel.is_alive:
            self._on_death(self._kernel)
        kernel = self.start_kernel(on_wait)
        if not self._is_listening:
            self._listen_to(kernel)
        cell = self._next_cell()
        self._next = None
        self._counts = self._limits.counts()
        self._began = file_time()
        self.latest = cell
        self._has_run = True
        cell.begin(code)
        kernel.execute(code)
        busy = BusyLock()
        cell.ended.add_done_callback(lambda _: busy.release())
        cell.ended.add_done_callback(lambda _: self.finalize(cell))
        return cell

    def run_silently(self, code: str) -> None:
        if self._kernel:
            self._kernel.execute(code, silent=True)

    def finalize(self, cell: Cell) -> None:
        """Collect an ended cell's last output and notes, and add it to the history. Later calls do nothing."""
        if cell.is_open:
            if self._kernel:
                self._kernel.drain()
            cell.is_open = False
            cell.output.close()
            cell.notes = [*self._limits.hit_since(self._counts), *cell.notes, *self._changes.since(self._began)]
            self._counts = self._limits.counts()
            self.history.add(cell)

    async def interrupt(self, cell: Cell) -> bool:
        """Interrupt a cell, and return whether the kernel survived."""
        kernel = self._kernel
        for seconds in INTERRUPT_SECONDS:
            if kernel and not cell.ended.done():
                kernel.interrupt()
                await asyncio.wait([cell.ended], timeout=seconds)
        if not cell.ended.done():
            self.discard(f"The cell ignored the interrupt, so the kernel was restarted. {STATE_LOST}")
        return self._kernel is kernel

    def discard(self, note: str | None = None) -> None:
        """End the kernel, and fail the running cell with `note`."""
        kernel, self._kernel = self._kernel, None
        if kernel:
            kernel.close()
        if cell := self.running:
            cell.has_failed = True
            cell.notes.append(note or f"The kernel was reset. {STATE_LOST}")
            cell.end()
            self.finalize(cell)
        elif note:
            self.notices += [*self._limits.hit_since(self._counts), note]

    def close(self) -> None:
        if self._kernel:
            self._kernel.kill()

    def on_message(self, message: dict[str, Any]) -> None:
        if cell := self.running:
            cell.on_message(message)
        elif message["kind"] == "display":
            self._next_cell().on_message(message)

    def on_text(self, text: str) -> None:
        cell = self.latest if self.latest and self.latest.is_open else self._next_cell()
        cell.output.add(text)

    def take_notices(self) -> list[str]:
        notices, self.notices = self.notices, []
        return notices

    def acknowledge_loss(self) -> None:
        """Drop the notices of a restart, because the caller asked for it."""
        self._owes_notice = False
        self.notices.clear()

    def _listen_to(self, kernel: Kernel) -> None:
        kernel.listen(self)
        kernel.exited.add_done_callback(lambda _: self._on_death(kernel))
        self._is_listening = True
        self._next = Cell(self._root, 1)
        if self._has_run:
            self.history.add_note(RESTART)
        if self._owes_notice:
            self._owes_notice = False
            self.notices.append(f"The kernel was restarted since the last cell. {STATE_LOST}")

    def _on_death(self, kernel: Kernel) -> None:
        if kernel is self._kernel:
            when = "" if self.running else " after the last cell"
            self.discard(f"The kernel died{when} ({describe_status(kernel.status)}), and was restarted. {STATE_LOST}")

    def _next_cell(self) -> Cell:
        self._next = self._next or Cell(self._root, self.latest.number + 1 if self.latest else 1)
        return self._next

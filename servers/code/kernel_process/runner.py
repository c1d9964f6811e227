"""The kernel's main loop. Cells run on an event loop, so that the tasks which they start go on between cells."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import signal
import sys
import threading
from types import FrameType
from typing import Any, NoReturn

from IPython.core.async_helpers import _asyncio_runner

from .channel import ServerSocket
from .shell import start_shell


class CellRunner:
    """Runs the server's cells one at a time, and lets SIGINT interrupt the one that is running."""

    def __init__(self, shell: Any, channel: ServerSocket, loop: asyncio.AbstractEventLoop) -> None:
        """`shell` comes from `start_shell`. IPython's methods have no types."""
        self._shell = shell
        self._channel = channel
        self._loop = loop
        self._cells: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._is_in_cell = False
        # One task runs every cell, so that context variables, such as numpy's print options, last between them.
        self._task = loop.create_task(self._run_cells())

    def run_forever(self) -> NoReturn:
        signal.signal(signal.SIGINT, self._interrupt)
        threading.Thread(target=self._receive, name="cells", daemon=True).start()
        while True:
            with contextlib.suppress(KeyboardInterrupt, SystemExit):  # from a cell's task
                self._loop.run_forever()

    def _receive(self) -> None:
        """This has a thread so that the kernel ends with the server, even in the middle of a cell."""
        for cell in self._channel.cells():
            self._loop.call_soon_threadsafe(self._cells.put_nowait, cell)
        os.killpg(0, signal.SIGKILL)

    async def _run_cells(self) -> None:
        while True:
            with contextlib.suppress(asyncio.CancelledError):  # a late interrupt, or a cell that cancels all tasks
                cell = await self._cells.get()
                has_failed = await self._run_interruptibly(cell["code"], cell["silent"])
                if self._channel.is_in_forked_child:  # the cell forked, and both processes came to its end
                    os._exit(has_failed)
                if not cell["silent"]:
                    self._channel.send("done", has_failed=has_failed)
            while sys.version_info >= (3, 11) and self._task.uncancel():
                pass

    async def _run_interruptibly(self, code: str, silent: bool) -> bool:
        """Returns whether the cell failed."""
        self._shell.could_not_show_value = False
        try:
            try:
                self._is_in_cell = True
                result = await self._run(code, silent)
            finally:
                self._is_in_cell = False
                signal.signal(signal.SIGINT, self._interrupt)  # the cell may have replaced it
        except BaseException as error:  # an interrupt in IPython's own code
            print(f"{type(error).__name__}: {error}".rstrip(": "), file=sys.__stderr__)
            return True
        return not (result and result.success) or self._shell.could_not_show_value

    async def _run(self, code: str, silent: bool) -> Any:
        shell = self._shell
        options = {"store_history": not silent, "silent": silent}
        transformed = self._transform_if_async(code)
        if transformed is None:
            # Libraries such as trio and multiprocessing expect Python's own handler.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            return shell.run_cell(code, **options)
        result = None
        try:
            result = await shell.run_cell_async(code, transformed_cell=transformed, **options)
        finally:
            shell.events.trigger("post_execute")
            shell.events.trigger("post_run_cell", result)
        return result

    def _transform_if_async(self, code: str) -> str | None:
        """The cell as plain Python, if it has to be awaited on this loop."""
        runs_on_asyncio = self._shell.loop_runner is _asyncio_runner  # `%autoawait` can choose another library
        if runs_on_asyncio and ("await" in code or "async" in code):
            with contextlib.suppress(Exception):  # `run_cell` reports it
                transformed: str = self._shell.transform_cell(code)
                if self._shell.should_run_async(code, transformed_cell=transformed):
                    return transformed
        return None

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        """Cancel what an async cell is waiting for, and stop any task that is keeping the loop busy."""
        __tracebackhide__ = True
        if self._is_in_cell:
            busy_task = asyncio.current_task(self._loop)
            if busy_task is not self._task:
                self._loop.call_soon_threadsafe(self._cancel_cell)
            if busy_task is not None:
                raise KeyboardInterrupt

    def _cancel_cell(self) -> None:
        if self._is_in_cell:
            self._task.cancel()


def main(descriptor: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    channel = ServerSocket(descriptor)
    runner = CellRunner(start_shell(channel), channel, loop)
    gc.freeze()
    gc.enable()
    runner.run_forever()

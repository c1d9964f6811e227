"""Running a command as a job."""

import asyncio
import contextlib
import functools
import os
import signal
import struct
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from toolscore import ToolError
from toolscore.common import reaping
from toolscore.common.workspace import BusyLock

from .errors import CallerError
from .output import OutputCapture
from .processes import TextStream, signal_group, wait_for_exit
from .resource_limits import raise_oom_score

if TYPE_CHECKING:
    import psutil

FLUSH_SECONDS = 0.1  # for a helper such as `tee` that still holds the pipe
TERMINATED_SECONDS = 2.0
UNREAD_INPUT_BYTES = 32 * 2**20
_MARK_VARIABLE = "TOOLSCORE_JOB"


class Job:
    """A running command, with its input and output. Every process that it starts is ended with it."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        variables: Mapping[str, str],
        output: OutputCapture,
        *,
        tty: bool = False,
        on_text: Callable[[str, str], None] | None = None,
    ) -> None:
        """`on_text` also gets the output, with "stdout" or "stderr". On a terminal, all of it is stdout."""
        self.output = output
        self.began = time.monotonic()
        self.leftovers: list[str] = []  # what was still running when the command ended
        self._is_tty = tty
        self._on_text = on_text
        self._mark = os.urandom(8).hex()
        self._unsent = bytearray()
        self._is_ending_input = False
        self._earlier_processes = _process_folders()
        our_output, their_output, their_input, self._input = _terminal() if tty else _pipes()
        our_ends, their_errors = {"stdout": our_output}, their_output
        if on_text and not tty:  # Otherwise the two share a pipe, which keeps their exact order.
            our_ends["stderr"], their_errors = os.pipe()
        try:
            self._process = subprocess.Popen(
                command,
                cwd=cwd,
                env={**variables, _MARK_VARIABLE: self._mark},
                stdin=their_input,
                stdout=their_output,
                stderr=their_errors,
                start_new_session=True,
                preexec_fn=_take_terminal if tty else raise_oom_score,
            )
        except (OSError, ValueError) as error:
            for descriptor in (*our_ends.values(), self._input):
                os.close(descriptor)
            is_full = isinstance(error, BlockingIOError)
            hint = " The workspace is at its cap of processes: end some jobs first." if is_full else ""
            raise ToolError(f"The command could not be started: {error}.{hint}") from None
        finally:
            for descriptor in {their_input, their_output, their_errors}:
                os.close(descriptor)
        os.set_blocking(self._input, False)
        self._streams = [TextStream(end, functools.partial(self._add, name)) for name, end in our_ends.items()]
        self.ended = asyncio.create_task(self._wait_and_clean_up())
        busy = BusyLock()
        self.ended.add_done_callback(lambda _: busy.release())

    @property
    def takes_input(self) -> bool:
        return self._input >= 0 and not self._is_ending_input

    def write(self, text: str, *, then_close: bool = False) -> None:
        if len(self._unsent) > UNREAD_INPUT_BYTES:
            raise CallerError("The job is not reading what it has been sent.")
        self._unsent += text.encode(errors="replace")
        if then_close and self._is_tty:
            self._unsent += b"\x04" if text.endswith("\n") or not text else b"\x04\x04"
        self._is_ending_input = then_close and not self._is_tty
        self._send()

    async def terminate(self) -> None:
        if not self.ended.done():
            signal_group(self._process, signal.SIGHUP if self._is_tty else signal.SIGTERM)
            await asyncio.wait([self.ended], timeout=TERMINATED_SECONDS)
            self.kill()
            await asyncio.wait([self.ended])

    def kill(self) -> None:
        if self._process.returncode is None:
            signal_group(self._process, signal.SIGKILL)

    def _add(self, stream: str, text: str) -> None:
        self.output.add(text)
        if self._on_text:
            self._on_text(stream, text)

    def _send(self) -> None:
        if self._input < 0:
            return
        loop = asyncio.get_running_loop()
        loop.remove_writer(self._input)
        try:
            if self._unsent:
                written = os.write(self._input, self._unsent[: 2**16])
                del self._unsent[:written]
        except BlockingIOError:
            pass
        except OSError:  # it has closed its end
            self._unsent.clear()
            self._is_ending_input = True
        if self._unsent:
            loop.add_writer(self._input, self._send)
        elif self._is_ending_input:
            os.close(self._input)
            self._input = -1

    async def _wait_and_clean_up(self) -> int:
        status = await wait_for_exit(self._process)
        await asyncio.wait([each.ended for each in self._streams], timeout=FLUSH_SECONDS)
        # The search is slow, and most commands leave no new process to search among.
        if not (self._earlier_processes and _process_folders() <= self._earlier_processes):
            await self._end_leftovers()
        for stream in self._streams:
            stream.drain()
            stream.close()
        self.output.close()
        self._unsent.clear()
        self._is_ending_input = True
        self._send()
        return status

    async def _end_leftovers(self) -> None:
        import psutil

        for attempt in range(100):  # Repeat, to catch whatever was forked meanwhile.
            if not (found := self._live_processes()):
                break
            if attempt == 0:
                self.leftovers = list(found.values())
            signal_group(self._process, signal.SIGKILL)
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            await asyncio.sleep(0.01)

    def _live_processes(self) -> "dict[psutil.Process, str]":
        import psutil

        names = {}
        for process in reaping.find(self._mark, [self._process.pid], _MARK_VARIABLE):
            with contextlib.suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    names[process] = process.name()
        return names


def _process_folders() -> set[tuple[str, int]]:
    """The entries of /proc, if there is one. A process that reuses another's id has a different inode."""
    try:
        with os.scandir("/proc") as entries:
            return {(entry.name, entry.inode()) for entry in entries}
    except OSError:
        return set()


def _pipes() -> tuple[int, int, int, int]:
    """Four descriptors: our end and the child's end of its output, then the child's end and ours of its input."""
    return *os.pipe(), *os.pipe()


def _terminal() -> tuple[int, int, int, int]:
    """The same four descriptors as `_pipes` returns, for a pseudo-terminal."""
    import fcntl
    import termios

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    return ours, theirs, theirs, os.dup(ours)


def _take_terminal() -> None:
    import fcntl
    import termios

    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    raise_oom_score()

"""A server that is a child process, spoken to a line at a time."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolscore.kit.tasks import first_of
from toolscore.protocol import framing, limits, stamps
from toolscore.protocol.calling.pending import Pending
from toolscore.protocol.calling.transport import NotSent, Receiver
from toolscore.upstream.faults import CannotStart
from toolscore.upstream.log import Output
from toolscore.upstream.process import Child, Reaper, describe_exit

SILENT_SECONDS = 1.0  # between closing its output and exiting


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]


class StdioTransport:
    stream_per_request = False

    def __init__(self, program: Program, reaper: Reaper, output: Output) -> None:
        self.output = output
        self.child = Child(reaper, self._on_stdout, output.feed)
        self.load_failure: str | None = None
        self._program = program
        self._has_spoken = False
        self._ending = "closed its standard input."
        self._lines = framing.LineSplitter(limits.RESULT_BYTES)
        self._watching: asyncio.Task[None] | None = None

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        try:
            await self.child.start(self._program.command, self._program.cwd, self._program.environment)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise CannotStart(
                f"cannot start: {self._program.command[0]} could not be run in {self._program.cwd} ({reason}). "
                "If it is a script, check its first line (#!)."
            ) from None
        self._watching = asyncio.create_task(self._watch())

    async def send(self, frame: bytes, call: Pending | None = None) -> None:
        if call and not self.child.writable.is_set():  # it has stopped reading, and the call may time out here
            await first_of(self.child.writable.wait(), asyncio.wait([call.answer]))
            if call.answered:
                return
        if call and call.caller.owner:
            self.output.is_old = True
        if not self.child.write(framing.line(frame)):
            if self._watching:
                await asyncio.wait([self._watching], timeout=SILENT_SECONDS)
            self._receiver.lost(self._ending)
            raise NotSent(self._ending)

    def handshake_done(self, version: str) -> None:
        pass

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        await self.child.stop()

    def _on_stdout(self, data: bytes) -> None:
        self._has_spoken = self._has_spoken or b"jsonrpc" in data
        for frame in self._lines.feed(data):
            self._receiver.receive(frame)

    async def _watch(self) -> None:
        child = self.child
        endings: list[asyncio.Future[Any]] = [child.exited, child.silent]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([child.exited], timeout=SILENT_SECONDS)
        status = await child.wait() if child.exited.done() else None
        self._receiver.receive(self._lines.flush())
        if status == stamps.LOAD_FAILED:
            self.load_failure = self.output.last_words(40).rpartition(stamps.LOAD_REPORT)[2].strip()
        ending = "closed its standard output" if status is None else describe_exit(status)
        label = "The last of its stderr" + (", from before the last call" if self.output.is_old else "")
        words = self.output.last_words()
        self._ending = f"{ending}. {label}:\n{words}" if words else f"{ending}."
        if status == 0 and not self._has_spoken:
            self._ending += '\nIt never spoke MCP. A file of @tool functions goes under "python", not "command".'
        self._receiver.lost(self._ending)

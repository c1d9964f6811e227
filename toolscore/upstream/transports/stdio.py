"""A server that is a process, with one message on each line of its standard streams."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from toolscore.common.tasks import first_of
from toolscore.common.threads import in_thread
from toolscore.process.base import Process, describe_exit
from toolscore.protocol import framing, limits, meta_keys
from toolscore.protocol.client.pending import PendingRequest
from toolscore.protocol.client.transport import NotSent, Receiver
from toolscore.upstream.launchers.process import Launcher
from toolscore.upstream.log import StderrCapture

EXIT_SECONDS = 1.0  # how long a process that has closed its output gets to exit


class StdioTransport:
    """Starts a process, exchanges messages with it, and reports how it ended."""

    stream_per_request = False
    child: Process

    def __init__(self, launcher: Launcher, output: StderrCapture) -> None:
        self.output = output
        self.load_failure: str | None = None
        self._launcher = launcher
        self._stack = AsyncExitStack()
        self._has_spoken = False
        self._exit_reason = "closed its standard input."
        self._lines = framing.LineSplitter(limits.RESULT_BYTES)
        self._watching: asyncio.Task[None] | None = None

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self.child = await self._launcher(self._stack, self._on_stdout, self.output.feed)
        self._stack.push_async_callback(self.child.stop)
        self._watching = asyncio.create_task(self._watch())

    async def send(self, frame: bytes, call: PendingRequest | None = None) -> None:
        line = await in_thread(framing.line, frame) if len(frame) > limits.HUGE_BYTES else framing.line(frame)
        if call and not self.child.writable.is_set():  # it has stopped reading, and the call may time out here
            await first_of(self.child.writable.wait(), asyncio.wait([call.answer]))
            if call.answered:
                return
        if call and call.caller.owner:
            self.output.is_stale = True
        if not self.child.write(line):
            if self._watching:
                await asyncio.wait([self._watching], timeout=EXIT_SECONDS)
            self._receiver.lost(self._exit_reason)
            raise NotSent(self._exit_reason)

    def handshake_done(self, version: str) -> None:
        pass

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        await self._stack.aclose()

    def _on_stdout(self, data: bytes) -> None:
        self._has_spoken = self._has_spoken or b"jsonrpc" in data
        for frame in self._lines.feed(data):
            self._receiver.receive(frame)

    async def _watch(self) -> None:
        child = self.child
        endings: list[asyncio.Future[Any]] = [child.exited, child.stdout_closed]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([child.exited], timeout=EXIT_SECONDS)
        status = await child.wait() if child.exited.done() else None
        self._receiver.receive(self._lines.flush())
        if status == meta_keys.LOAD_FAILED:
            self.load_failure = self.output.last_lines(40).rpartition(meta_keys.LOAD_REPORT)[2].strip()
        ending = "closed its standard output" if status is None else child.cause or describe_exit(status)
        label = "The last of its stderr"
        if self.output.is_stale:
            label += ", from before the last call"
        stderr = self.output.last_lines()
        self._exit_reason = f"{ending}. {label}:\n{stderr}" if stderr else f"{ending}."
        if status == 0 and not self._has_spoken:
            self._exit_reason += '\nIt never spoke MCP. A file of @tool functions goes under "python", not "command".'
        self._receiver.lost(self._exit_reason)

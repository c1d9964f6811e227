"""The processes that the supervisor starts."""

import asyncio
import contextlib
import os
import signal
import sys
from typing import Any

from toolscore.sandbox.multiplexer import Channel, Message

EXIT_SECONDS = 1.0  # for a process to exit once its input is closed
LAST_OUTPUT_SECONDS = 0.2  # for its pipes to drain, which a grandchild may hold open


class _Pipes(asyncio.SubprocessProtocol):
    """Copies a process's output to its channel, and stops reading while the channel has no credit."""

    def __init__(self, channel: Channel) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.drained: asyncio.Future[None] = loop.create_future()
        self.writable = asyncio.Event()
        self.writable.set()
        self._channel = channel
        self._open = {1, 2}
        self._resuming: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._stdout = transport.get_pipe_transport(1)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._channel.write_stderr(data)
            return
        self._channel.write(data)
        if not self._channel.writable.is_set():
            self._stdout.pause_reading()
            self._resuming = asyncio.create_task(self._resume())

    async def _resume(self) -> None:
        await self._channel.writable.wait()
        self._stdout.resume_reading()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        if fd == 0:
            self.writable.set()
        elif not self._open:
            self.drained.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()


class ProcessRunner:
    """Runs a process for each `run` request, with its standard streams on the request's channel."""

    def __init__(self) -> None:
        self._pids: set[int] = set()
        self._starting = 0

    async def run(self, channel: Channel, request: Message) -> Message:
        self._starting += 1
        try:
            transport, pipes = await asyncio.get_running_loop().subprocess_exec(
                lambda: _Pipes(channel),
                *request["command"],
                cwd=request["cwd"],
                env={**os.environ, **request["environment"]},
                start_new_session=True,
            )
        finally:
            self._starting -= 1
        pid = transport.get_pid()
        self._pids.add(pid)
        channel.answer({"started": True})
        feeding = asyncio.create_task(_feed(channel, transport, pipes))
        try:
            endings: list[asyncio.Future[Any]] = [pipes.exited, channel.closed, feeding]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([pipes.exited], timeout=EXIT_SECONDS)
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    transport.kill()
                else:
                    os.killpg(pid, signal.SIGKILL)
            await pipes.exited
            await asyncio.wait([pipes.drained], timeout=LAST_OUTPUT_SECONDS)
            await channel.writable.wait()
            return {"status": transport.get_returncode()}
        finally:
            self._pids.discard(pid)
            feeding.cancel()
            transport.close()

    def adopt_orphans(self) -> None:
        """Collect the status of orphaned processes, as process 1 must, so that they do not stay as zombies."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if self._starting or ended.si_pid in self._pids:  # asyncio has to collect this status
                    asyncio.get_running_loop().call_later(0.05, self._reap)
                    return
                os.waitpid(ended.si_pid, 0)


async def _feed(channel: Channel, transport: Any, pipes: _Pipes) -> None:
    stdin = transport.get_pipe_transport(0)
    while data := await channel.read():
        if not stdin.is_closing():
            stdin.write(data)
            await pipes.writable.wait()
    stdin.close()

"""Child processes on the host. None of them outlives the gateway."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from toolscore.process.base import Sink
from toolscore.process.reaper import Reaper
from toolscore.process.spawn import spawn

if sys.platform == "win32":
    from toolscore.process.windows_tree import ProcessTree
else:
    from toolscore.process.posix_tree import ProcessTree

INPUT_CLOSED_SECONDS = 1.0  # to exit by itself once its input is closed
TERMINATED_SECONDS = 1.5  # to obey SIGTERM
LAST_OUTPUT_SECONDS = 0.2  # for its pipes to drain, which a grandchild may hold open


def _encodable(text: str) -> str:
    """Text that the locale's encoding lacks, as an accent under LC_ALL=C, is given to the child in UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


class HostProcess(asyncio.SubprocessProtocol):
    """A `Process` that is a child of the gateway. Stopping it also ends everything that it started."""

    def __init__(self, reaper: Reaper, on_stdout: Sink, on_stderr: Sink) -> None:
        loop = asyncio.get_running_loop()
        self._loop = loop
        self.exited: asyncio.Future[int] = loop.create_future()
        self.stdout_closed: asyncio.Future[None] = loop.create_future()
        self.cause: str | None = None
        self.writable = asyncio.Event()
        self.writable.set()
        self.pid: int | None = None
        self._outbox: list[bytes] = []
        self._tree = ProcessTree(reaper)
        self._handlers = {1: on_stdout, 2: on_stderr}
        self._drained: asyncio.Future[None] = loop.create_future()

    async def start(self, command: Sequence[str], cwd: Path | str, environment: Mapping[str, str]) -> None:
        command, added = self._tree.prepare(command)
        variables = {**environment, **added}
        words, folder = [*map(_encodable, command)], _encodable(str(cwd))
        env = {_encodable(name): _encodable(value) for name, value in variables.items()}
        if sys.platform == "linux":
            await spawn(self, words, folder, env)
        else:
            await self._loop.subprocess_exec(lambda: self, *words, cwd=folder, env=env, **self._tree.options)
        self._tree.resume()

    def write(self, data: bytes) -> bool:
        if self._stdin.is_closing() or self.exited.done():
            return False
        # Writes are batched for one iteration of the event loop, because each is a system call that wakes the child.
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(data)
        return True

    def _flush(self) -> None:
        data = b"".join(self._outbox)
        self._outbox.clear()
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def wait(self) -> int:
        status = await asyncio.shield(self.exited)
        await asyncio.wait([self._drained], timeout=LAST_OUTPUT_SECONDS)
        return status

    async def stop(self) -> None:
        if self.pid is None:
            return
        await self._tree.note_descendants()
        self._stdin.close()
        await asyncio.wait([self.exited], timeout=INPUT_CLOSED_SECONDS)
        await self._tree.end(self.exited, TERMINATED_SECONDS)
        await asyncio.wait([self.exited], timeout=TERMINATED_SECONDS)
        self._transport.close()
        self._tree.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self.pid = self._transport.get_pid()
        self._tree.add(self.pid)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._handlers[fd](data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 0:
            self.writable.set()
        elif self._handlers.pop(fd, None):
            if fd == 1:
                self.stdout_closed.set_result(None)
            if not self._handlers:
                self._drained.set_result(None)

    def process_exited(self) -> None:
        self.writable.set()
        self.exited.set_result(self._transport.get_returncode() or 0)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

"""The processes that the supervisor starts."""

import asyncio
import contextlib
import os
import signal
import sys
from io import FileIO
from typing import Any

from toolscore.sandbox.inside.disk_usage import FileSizeLimit
from toolscore.sandbox.inside.fork_server import ForkServer
from toolscore.sandbox.multiplexer import Channel, Message
from toolscore.sandbox.npx_cache import using_npx_cache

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


class _PipeProtocol(asyncio.Protocol):
    """Passes the events of one of a forked process's standard streams to its `_Pipes`."""

    def __init__(self, pipes: _Pipes, fd: int) -> None:
        self._pipes = pipes
        self._fd = fd

    def data_received(self, data: bytes) -> None:
        self._pipes.pipe_data_received(self._fd, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._pipes.pipe_connection_lost(self._fd, exc)

    def pause_writing(self) -> None:
        self._pipes.pause_writing()

    def resume_writing(self) -> None:
        self._pipes.resume_writing()


class _ForkedTransport(asyncio.SubprocessTransport):
    """The transport of a process that the fork server started."""

    def __init__(self, pid: int, pipes: _Pipes) -> None:
        super().__init__()
        self._pid = pid
        self._pipes = pipes
        self._status: int | None = None
        self._streams: dict[int, asyncio.BaseTransport] = {}

    async def connect(self, stdin: FileIO, stdout: FileIO, stderr: FileIO) -> None:
        loop = asyncio.get_running_loop()
        self._streams[0], _ = await loop.connect_write_pipe(lambda: _PipeProtocol(self._pipes, 0), stdin)
        self._streams[1], _ = await loop.connect_read_pipe(lambda: _PipeProtocol(self._pipes, 1), stdout)
        self._pipes.connection_made(self)
        self._streams[2], _ = await loop.connect_read_pipe(lambda: _PipeProtocol(self._pipes, 2), stderr)

    def on_exit(self, status: int) -> None:
        self._status = status
        self._pipes.process_exited()

    def get_pid(self) -> int:
        return self._pid

    def get_returncode(self) -> int | None:
        return self._status

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport:
        return self._streams[fd]

    def close(self) -> None:
        for stream in self._streams.values():
            stream.close()


class ProcessRunner:
    """Runs a process for each `run` request, with its standard streams on the request's channel."""

    def __init__(self, fork_server: ForkServer | None) -> None:
        self._fork_server = fork_server
        self._forked: dict[int, _ForkedTransport] = {}
        self._pids: set[int] = set()
        self._starting = 0
        self.file_size_limit = FileSizeLimit(self._pids)

    async def run(self, channel: Channel, request: Message) -> Message:
        command, environment = request["command"], {**os.environ, **request["environment"]}
        async with using_npx_cache(command, environment):
            return await self._run(channel, command, request["cwd"], environment)

    async def _run(self, channel: Channel, command: list[str], cwd: str, environment: dict[str, str]) -> Message:
        pipes = _Pipes(channel)
        self._starting += 1
        try:
            transport = await self._fork(command, cwd, environment, pipes)
            if transport is None:
                transport, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: pipes, *command, cwd=cwd, env=environment, start_new_session=True
                )
        finally:
            self._starting -= 1
        pid = transport.get_pid()
        self._pids.add(pid)
        self.file_size_limit.apply_to(pid)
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

    async def _fork(
        self, command: list[str], cwd: str, environment: dict[str, str], pipes: _Pipes
    ) -> asyncio.SubprocessTransport | None:
        """None means that the fork server cannot start this, so it has to be started in the ordinary way."""
        if not (self._fork_server and self._fork_server.can_run(command, environment)):
            return None
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            our_ends, their_ends = [], []
            for is_input in (True, False, False):
                read, write = os.pipe()
                our_ends.append(ours.enter_context(FileIO(write, "w") if is_input else FileIO(read)))
                their_ends.append(read if is_input else write)
                theirs.callback(os.close, their_ends[-1])
            request = {"command": command, "cwd": cwd, "environment": environment}
            if (pid := await self._fork_server.fork(request, their_ends)) is None:
                return None
            ours.pop_all()
        transport = self._forked[pid] = _ForkedTransport(pid, pipes)
        await transport.connect(*our_ends)
        return transport

    def _reap(self) -> None:
        if sys.platform != "linux":
            raise NotImplementedError
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                forked = self._forked.pop(ended.si_pid, None)
                if not forked and (self._starting or ended.si_pid in self._pids):  # asyncio has to collect this status
                    asyncio.get_running_loop().call_later(0.05, self._reap)
                    return
                _, status = os.waitpid(ended.si_pid, 0)
                if forked:
                    forked.on_exit(os.waitstatus_to_exitcode(status))


async def _feed(channel: Channel, transport: Any, pipes: _Pipes) -> None:
    stdin = transport.get_pipe_transport(0)
    while data := await channel.read():
        if not stdin.is_closing():
            stdin.write(data)
            await pipes.writable.wait()
    stdin.close()

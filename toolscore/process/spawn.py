"""Starting a child on Linux without stopping the event loop.

uvloop forks the whole gateway, on the loop, and waits for the copy to be replaced by the program. That takes longer
the more memory the gateway has. `subprocess.Popen` uses vfork, which copies nothing and stops only its own thread.
"""

import asyncio
import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from toolscore.common.process_exit import exit_descriptor
from toolscore.common.threads import ThreadPool

# A parent-death signal comes when the *thread* that started the child ends. This one lives as long as the process.
_SPAWNER = ThreadPool("spawner", 1)


async def spawn(protocol: asyncio.SubprocessProtocol, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
    """Like `loop.subprocess_exec` with `start_new_session`. If this is cancelled, the protocol still gets its child."""
    child = _Child(protocol)
    starting = asyncio.ensure_future(child.start(command, cwd, env))
    try:
        await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            await asyncio.shield(starting)
        raise
    finally:
        asyncio.get_running_loop().call_soon(child.begin_reporting)


class _Child(asyncio.SubprocessTransport):
    """A child whose standard streams are sockets, as uvloop's are."""

    def __init__(self, protocol: asyncio.SubprocessProtocol) -> None:
        super().__init__()
        self.protocol = protocol
        self._loop = asyncio.get_running_loop()
        self._streams: list[asyncio.Transport] = []
        self._early: list[Callable[[], None]] | None = []  # what happened before the caller of `spawn` was ready

    async def start(self, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            pairs = [
                (ours.enter_context(a), theirs.enter_context(b)) for a, b in (socket.socketpair() for _ in range(3))
            ]
            stdin, stdout, stderr = (end.fileno() for _, end in pairs)
            self._process = await _SPAWNER.run(
                subprocess.Popen,
                command,
                cwd=cwd,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            ours.pop_all()
        for number, (end, _) in enumerate(pairs):
            stream, _ = await self._loop.create_unix_connection(partial(_Stream, self, number), sock=end)
            self._streams.append(stream)
        self.protocol.connection_made(self)
        self._watch_exit()

    def report(self, tell: Callable[..., None], *arguments: object) -> None:
        if self._early is None:
            tell(*arguments)
        else:
            self._early.append(partial(tell, *arguments))

    def begin_reporting(self) -> None:
        early, self._early = self._early or [], None
        for tell in early:
            tell()

    def get_pid(self) -> int:
        return self._process.pid

    def get_returncode(self) -> int | None:
        return self._process.returncode

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport:
        return self._streams[fd]

    def close(self) -> None:
        for stream in self._streams:
            stream.abort()

    def _watch_exit(self) -> None:
        def on_readable(descriptor: int) -> None:
            self._loop.remove_reader(descriptor)
            os.close(descriptor)
            self._process.wait()
            self.report(self.protocol.process_exited)

        def wait_in_thread() -> None:
            self._process.wait()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.report, self.protocol.process_exited)

        descriptor = exit_descriptor(self._process.pid)
        if descriptor is None:
            threading.Thread(target=wait_in_thread, name="child", daemon=True).start()
        else:
            self._loop.add_reader(descriptor, on_readable, descriptor)


class _Stream(asyncio.Protocol):
    """Reports what happens on one standard stream to the child's protocol."""

    def __init__(self, child: _Child, number: int) -> None:
        self._protocol = child.protocol
        self._report = child.report
        self._number = number

    def data_received(self, data: bytes) -> None:
        if self._number:  # A socket, unlike a pipe, lets the child write to its input.
            self._report(self._protocol.pipe_data_received, self._number, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._report(self._protocol.pipe_connection_lost, self._number, exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

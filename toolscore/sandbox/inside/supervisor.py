"""The first process in a sandbox. It serves the gateway's requests, and exits when its input ends."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

from toolscore.common.paths import PathRefused
from toolscore.common.tasks import Background
from toolscore.common.workspace import TOOLS_VARIABLE, BusyLock
from toolscore.protocol.stdio import StandardStreams
from toolscore.sandbox.inside import disk_usage, home
from toolscore.sandbox.inside.children import ProcessRunner
from toolscore.sandbox.inside.files import FileTransfers
from toolscore.sandbox.inside.fork_server import ForkServer
from toolscore.sandbox.inside.hardening import Restrictions, harden
from toolscore.sandbox.inside.ports import PortConnector
from toolscore.sandbox.inside.restorer import restore
from toolscore.sandbox.inside.scanner import Scanner
from toolscore.sandbox.multiplexer import Channel, Message, Multiplexer, splice

Handler = Callable[[Channel, Message], Awaitable[Message]]  # returns the outcome to close the channel with


class Supervisor:
    """Serves the gateway's requests, and carries connections made in the sandbox out to the gateway."""

    def __init__(self, root: Path, fork_server: ForkServer | None) -> None:
        self.multiplexers: list[Multiplexer] = []  # one for each gateway; outgoing connections use the last
        self.children = ProcessRunner(fork_server)
        self.background = Background()
        self._listeners: dict[int, asyncio.Server] = {}
        files = FileTransfers(root)
        scanner = Scanner(str(root))
        self.handlers: dict[str, Handler] = {
            "listen": self._listen,
            "working": self._report_work,
            "run": self.children.run,
            "connect": PortConnector(self._listeners).connect,
            "get": files.get,
            "put": files.put,
            "overwrite": files.overwrite,
            "delete": files.delete,
            "pack": files.pack,
            "unpack": files.unpack,
            "scan": scanner.scan,
            "load": scanner.load,
            "restore": partial(restore, str(root)),
            "start": self.children.run,  # unlike "run" in a pod, it never joins a running process
            "signature": home.signature,
            "relocate": home.relocate,
            "measure": disk_usage.measure,
            "limit_files": self.children.file_size_limit.change,
        }

    def set_handler(self, request: str, handler: Handler) -> None:
        self.handlers[request] = handler

    def new_multiplexer(self) -> Multiplexer:
        multiplexer = Multiplexer(self._accept, is_gateway=False)
        self.multiplexers.append(multiplexer)
        return multiplexer

    def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, **request: object) -> None:
        if self.multiplexers:
            self.background.spawn(splice(self.multiplexers[-1].open(**request), reader, writer))
        else:
            writer.close()

    def _accept(self, channel: Channel, request: Message) -> None:
        self.background.spawn(self._serve(channel, request))

    async def _serve(self, channel: Channel, request: Message) -> None:
        try:
            channel.close({**await self.handlers[request["do"]](channel, request), "done": True})
        except PathRefused as error:
            channel.close({"error": str(error), "refused": True})
        except OSError as error:
            channel.close({"error": error.strerror or str(error), "errno": error.errno})
        except Exception as error:
            channel.close({"error": f"{type(error).__name__}: {error}"})

    async def _listen(self, channel: Channel, request: Message) -> Message:
        """Forward each requested port to the egress guard: to its proxy, or to the one host that the port is for."""
        wanted: dict[int, str | None] = dict(request["ports"])
        for port in self._listeners.keys() - wanted.keys():
            self._listeners.pop(port).close()
        for port in wanted.keys() - self._listeners.keys():
            with contextlib.suppress(OSError):  # a process in the workspace is using the port
                self._listeners[port] = await asyncio.start_server(
                    partial(self._forward, do="egress", host=wanted[port], port=port), "127.0.0.1", port
                )
        return {}

    async def listen_for_tool_calls(self, folder: str) -> None:
        """Each connection to this socket is one tool call, for the gateway to answer."""
        path = f"{folder}/socket"
        self._calls = await asyncio.start_unix_server(partial(self._forward, do="call"), path, backlog=1024)
        os.environ[TOOLS_VARIABLE] = path

    async def _report_work(self, channel: Channel, request: Message) -> Message:
        return {"working": BusyLock.is_held()}


def _socket_folder() -> str:
    """In a sandbox this is a folder in memory, because one that Docker Desktop shares may not hold sockets."""
    if os.getpid() == 1 and os.access("/dev/shm", os.W_OK):
        return "/dev/shm"
    folder = tempfile.gettempdir()
    return folder if len(folder) < 70 else "/tmp"  # a socket's path has room for only about 100 bytes


@contextlib.asynccontextmanager
async def supervising(root: str, fork_server: ForkServer | None = None) -> AsyncIterator[Supervisor]:
    """Set up a supervisor. The process exits at the end of the block."""
    supervisor = Supervisor(Path(root).resolve(), fork_server)
    is_first = os.getpid() == 1
    if is_first:
        supervisor.children.adopt_orphans()
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # a cell that calls a tool then gets an error
                folder = tempfile.TemporaryDirectory(prefix=".tools-", dir=_socket_folder(), ignore_cleanup_errors=True)
                await supervisor.listen_for_tool_calls(stack.enter_context(folder))
        yield supervisor
    for multiplexer in supervisor.multiplexers:
        multiplexer.end({})
    await supervisor.background.wait(0.5 if is_first else 2)
    os._exit(0)  # unlike a normal exit, this waits for no thread


async def serve(root: str, fork_server: ForkServer | None) -> None:
    streams = StandardStreams()
    async with supervising(root, fork_server) as supervisor:
        multiplexer = supervisor.new_multiplexer()
        multiplexer.connect(streams.write)
        async for chunk in streams.chunks():
            multiplexer.feed(chunk)


def main(root: str, restrictions: Restrictions) -> None:
    fork_server = None
    if os.getpid() == 1:
        harden(restrictions)
        fork_server = ForkServer()
    asyncio.run(serve(root, fork_server))


if __name__ == "__main__":
    main(sys.argv[1], Restrictions.decode(sys.argv[2]))

"""Connections from the gateway to a port that is served in a workspace."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from toolscore.common.errors import Failure, UsageError
from toolscore.sandbox.multiplexer import MAX_CHANNELS, Channel, ChannelClosed, Message
from toolscore.sandbox.pod_connection import POD_PORT
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.workspaces.manager import Workspaces

MAX_CONNECTIONS = MAX_CHANNELS // 2  # for each workspace. The other channels are left for its tools and its files
QUEUE_SECONDS = 10.0
REPLY_SECONDS = 20.0


class NotListening(Failure):
    """Nothing in the workspace listens on the port."""


class ReservedPort(UsageError):
    """The port is one that ToolScore itself serves in the sandbox."""

    def __init__(self, port: int) -> None:
        super().__init__(
            f"Port {port} belongs to the sandbox itself, or is forwarded out of it, so it cannot be previewed. "
            "Serve on another port."
        )


class TooManyConnections(Failure):
    """All the connections that a workspace may have stayed open."""


class PortConnection:
    """A TCP connection to a server in a workspace."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    async def read(self) -> bytes:
        """Returns empty bytes once the server has no more data. Raises `OSError` if the connection was cut off."""
        data = await self._channel.read()
        if not (data or self._channel.has_ended):
            raise ChannelClosed
        return data

    async def send(self, data: bytes) -> None:
        await self._channel.send(data)


class WorkspacePorts:
    """Opens connections to the loopback of workspaces' sandboxes. An open connection keeps no sandbox running."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def connect(self, owner: str, port: int) -> AsyncIterator[PortConnection]:
        """This starts no sandbox, because a new one would serve nothing."""
        async with self._room_for_connection(owner):
            if (sandbox := await self._running_sandbox(owner)) is None:
                raise NotListening(
                    f"Nothing is listening on port {port}, because the workspace has stopped. Start its server again."
                )
            if sandbox.backend.is_remote and port == POD_PORT:
                raise ReservedPort(port)
            shares_host_network = not sandbox.backend.confines
            with sandbox.multiplexer.open(do="connect", port=port, shares_host_network=shares_host_network) as channel:
                await asyncio.wait([channel.reply], timeout=REPLY_SECONDS)
                reply = channel.reply.result() if channel.reply.done() else {"error": "its sandbox does not answer"}
                if not reply.get("connected"):
                    raise _failure(reply, sandbox, port)
                yield PortConnection(channel)

    async def note_use(self, owner: str) -> None:
        """Start the workspace if need be, and begin its idle time anew."""
        async with self._workspaces.use(owner, runs_code=True):
            pass

    async def _running_sandbox(self, owner: str) -> Sandbox | None:
        if not self._workspaces.is_active(owner) and (await self._workspaces.states(owner)).get(owner):
            await self.note_use(owner)  # attaches to a pod that has outlived its gateway
        return self._workspaces.running_sandbox(owner)

    @contextlib.asynccontextmanager
    async def _room_for_connection(self, owner: str) -> AsyncIterator[None]:
        limit = self._limits.setdefault(owner, asyncio.Semaphore(MAX_CONNECTIONS))
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await limit.acquire()
        except TimeoutError:
            raise TooManyConnections(
                f"This workspace's previews have {MAX_CONNECTIONS} connections open. Close some pages, and try again."
            ) from None
        try:
            yield
        finally:
            limit.release()


def _failure(reply: Message, sandbox: Sandbox, port: int) -> Failure:
    if reply.get("reserved"):
        return ReservedPort(port)
    if "error" in reply:
        return Failure(f"Port {port} of the workspace cannot be reached: {str(reply['error'])[:200]}.")
    advice = "Start a server on that port, as a background job."
    if not sandbox.backend.confines:
        advice += " Without a sandbox, only a server that runs under one of the workspace's jobs or cells counts."
    return NotListening(f"Nothing is listening on port {port} in the workspace yet. {advice}")

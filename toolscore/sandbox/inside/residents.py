"""The servers in a pod, which keep running when the gateway that started them goes away.

Each gateway that asks for a server gets a channel to it. Input is passed on in whole lines, and all output goes to
every channel. That works because gateways use distinct request ids, and ignore the responses that are not theirs.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable

from toolscore.common.tasks import first_of
from toolscore.sandbox.inside.supervisor import Supervisor
from toolscore.sandbox.multiplexer import Channel, ChannelClosed, Message, Multiplexer

MAX_UNREAD_BYTES = 128 * 2**20  # a gateway that falls this far behind is dropped


class ResidentServer:
    """One server process, shared by the channels of every gateway that is using it."""

    def __init__(self, process: Channel) -> None:
        self.process = process
        self.unread: dict[Channel, int] = {}  # the bytes that each gateway's channel has yet to take
        self._joining: set[Channel] = set()  # these get no output until the current line has ended
        self._is_mid_line = False
        process.deliver_to(self._broadcast, self._broadcast_stderr)

    async def serve(self, channel: Channel, on_request: Callable[[], None]) -> None:
        """Connect a gateway's channel to the server, until the gateway ends it."""
        self.unread[channel] = 0
        if self._is_mid_line:
            self._joining.add(channel)
        partial = bytearray()
        try:
            with contextlib.suppress(ChannelClosed):
                async for data in channel:
                    partial += data
                    if b"\n" in data:
                        on_request()
                        end = partial.rindex(b"\n") + 1
                        lines, partial = bytes(partial[:end]), partial[end:]
                        await self.process.send(lines)
        finally:
            self.unread.pop(channel, None)
            self._joining.discard(channel)

    def _broadcast(self, data: bytes) -> None:
        for channel in list(self.unread):
            if channel not in self._joining:
                channel.write(data)
            elif b"\n" in data:
                self._joining.remove(channel)
                channel.write(data.partition(b"\n")[2])
            self.unread[channel] = 0 if channel.writable.is_set() else self.unread[channel] + len(data)
            if self.unread[channel] > MAX_UNREAD_BYTES:
                channel.close({"error": "the gateway fell too far behind with reading"})
        self._is_mid_line = not data.endswith(b"\n")

    def _broadcast_stderr(self, data: bytes) -> None:
        for channel in self.unread:
            if channel.multiplexer.writable.is_set():
                channel.write_stderr(data)


class ResidentServers:
    """Serves `run` requests in a pod: it joins a server that is running already, or else starts one."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._servers: dict[str, ResidentServer] = {}
        # This acts as a gateway that never goes away, on a stream that stays within the process.
        self._multiplexer = Multiplexer(lambda *_: None, is_gateway=True)
        inner = supervisor.new_multiplexer()
        supervisor.multiplexers.remove(inner)
        loop = asyncio.get_running_loop()
        inner.connect(lambda data: loop.call_soon(self._multiplexer.feed, data))
        self._multiplexer.connect(lambda data: loop.call_soon(inner.feed, data))

    async def run(self, channel: Channel, request: Message) -> Message:
        key = json.dumps(request, sort_keys=True)
        resident = self._servers.get(key)
        # A gateway that asks for a server which it is using already wants that server replaced.
        wants_new = resident is not None and any(each.multiplexer is channel.multiplexer for each in resident.unread)
        if resident is None or resident.process.closed.done() or wants_new:
            resident = self._servers[key] = ResidentServer(self._multiplexer.open(**{**request, "do": "start"}))
        process = resident.process

        async def serve() -> None:
            await resident.serve(channel, lambda: self._prefer(channel.multiplexer))
            is_replaced = self._servers.get(key) is not resident
            if (channel.has_ended or is_replaced) and not resident.unread:
                if not is_replaced:
                    del self._servers[key]
                process.end()
                await asyncio.wait([process.closed])

        reply = await asyncio.shield(process.reply)
        if reply.get("started"):
            channel.answer(reply)
            await first_of(serve(), asyncio.wait([process.closed]))
            await channel.writable.wait()
        return process.closed.result() if process.closed.done() else {}

    def _prefer(self, multiplexer: Multiplexer) -> None:
        """A cell's tool calls go to the gateway that sent the last request."""
        multiplexers = self._supervisor.multiplexers
        if multiplexer in multiplexers:
            multiplexers.remove(multiplexer)
            multiplexers.append(multiplexer)

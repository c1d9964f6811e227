"""A pod's servers, which stay when the gateway that started them goes.

Each gateway that asks for one gets a channel to it. Whole lines go in, and all that comes out goes to every channel:
gateways number their requests apart, and pass over answers that are not theirs.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable

from toolscore.common.tasks import first_of
from toolscore.sandbox.inside.supervisor import Supervisor
from toolscore.sandbox.multiplexer import Channel, ChannelClosed, Message, Multiplexer

UNREAD_BYTES = 128 * 2**20  # after which a gateway that does not read is dropped


class ResidentServer:
    def __init__(self, process: Channel) -> None:
        self.process = process
        self.unread: dict[Channel, int] = {}  # by listener
        self._joining: set[Channel] = set()  # they wait for the line under way to end
        self._is_in_line = False
        process.deliver_to(self._pass_on, self._pass_aside)

    async def attend(self, channel: Channel, on_request: Callable[[], None]) -> None:
        """Until the gateway has done with it."""
        self.unread[channel] = 0
        if self._is_in_line:
            self._joining.add(channel)
        partial = bytearray()
        try:
            with contextlib.suppress(ChannelClosed):
                async for data in channel:
                    partial += data
                    if end := b"\n" in data and partial.rindex(b"\n") + 1:
                        on_request()
                        lines, partial = bytes(partial[:end]), partial[end:]
                        await self.process.send(lines)
        finally:
            self.unread.pop(channel, None)
            self._joining.discard(channel)

    def _pass_on(self, data: bytes) -> None:
        for channel in list(self.unread):
            if channel not in self._joining:
                channel.write(data)
            elif b"\n" in data:
                self._joining.remove(channel)
                channel.write(data.partition(b"\n")[2])
            self.unread[channel] = 0 if channel.writable.is_set() else self.unread[channel] + len(data)
            if self.unread[channel] > UNREAD_BYTES:
                channel.close({"error": "the gateway fell too far behind with reading"})
        self._is_in_line = not data.endswith(b"\n")

    def _pass_aside(self, data: bytes) -> None:
        for channel in self.unread:
            if channel.multiplexer.writable.is_set():
                channel.write_stderr(data)


class ResidentServers:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._living: dict[str, ResidentServer] = {}
        # A link within this process, on which the supervisor runs them as it would for a gateway.
        inner, self._link = supervisor.new_multiplexer(), Multiplexer(lambda *_: None, is_gateway=True)
        supervisor.multiplexers.remove(inner)
        loop = asyncio.get_running_loop()
        inner.connect(lambda data: loop.call_soon(self._link.feed, data))
        self._link.connect(lambda data: loop.call_soon(inner.feed, data))
        supervisor.services |= {"run": self._run, "start": supervisor.services["run"]}

    async def _run(self, channel: Channel, request: Message) -> Message:
        key = json.dumps(request, sort_keys=True)
        resident = self._living.get(key)
        # A gateway that asks for one which it has already wants it replaced.
        if (
            not resident
            or resident.process.closed.done()
            or any(each.multiplexer is channel.multiplexer for each in resident.unread)
        ):
            resident = self._living[key] = ResidentServer(self._link.open(**{**request, "do": "start"}))
        process = resident.process

        async def attend() -> None:
            await resident.attend(channel, lambda: self._prefer(channel.multiplexer))
            is_replaced = self._living.get(key) is not resident
            if (channel.has_ended or is_replaced) and not resident.unread:
                if not is_replaced:
                    del self._living[key]
                process.end()
                await asyncio.wait([process.closed])

        if (reply := await asyncio.shield(process.reply)).get("started"):
            channel.answer(reply)
            await first_of(attend(), asyncio.wait([process.closed]))
            await channel.writable.wait()
        return process.closed.result() if process.closed.done() else {}

    def _prefer(self, link: Multiplexer) -> None:
        """A cell's tool calls go to the gateway that sent the last request."""
        if link in (links := self._supervisor.multiplexers):
            links.remove(link)
            links.append(link)

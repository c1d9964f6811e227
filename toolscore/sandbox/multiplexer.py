"""The one stream between the gateway and a sandbox, shared by many channels.

A frame is a channel's number, a kind, a length and that many bytes. The gateway opens odd channels
and the sandbox even ones. Data flows only against credit, so a slow channel holds up no other, and
neither end can make the other hold more than a window for each. Code in a sandbox may take over its
end, so whatever breaks these rules breaks the link.
"""

import asyncio
import json
import struct
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Self, TypeAlias

Message: TypeAlias = dict[str, Any]

OPEN, REPLY, DATA, STDERR, END, CREDIT, CLOSE = range(7)
WINDOW_BYTES = 512 * 1024
MAX_CHANNELS = 256  # opened by the other end
_HEADER = struct.Struct("!IBI")
_UNREAD_BYTES = 64 * 1024 * 1024


class FramingError(Exception):
    """The other end does not keep to the rules."""


class ChannelClosed(ConnectionError):
    pass


class Channel:
    def __init__(self, link: "Multiplexer", number: int) -> None:
        loop = asyncio.get_running_loop()
        self.reply: asyncio.Future[Message] = loop.create_future()  # the first thing said, or else the last
        self.closed: asyncio.Future[Message] = loop.create_future()
        self.writable = asyncio.Event()
        self.writable.set()
        self.has_ended = False  # the other end has sent all of its data
        self._on_stderr: Callable[[bytes], None] = lambda _: None
        self.multiplexer: Multiplexer = link
        self._number = number
        self._inbox = bytearray()
        self._arrived = asyncio.Event()
        self._on_data: Callable[[bytes], None] | None = None
        self._outbox: deque[memoryview] = deque()
        self._credit = WINDOW_BYTES
        self._owed = 0

    def write(self, data: bytes) -> None:
        if data and not self.closed.done():
            self._outbox.append(memoryview(data))
            self._flush()

    async def send(self, data: bytes) -> None:
        self.write(data)
        await self.writable.wait()
        await self.multiplexer.writable.wait()
        if self.closed.done():
            raise ChannelClosed

    async def read(self) -> bytes:
        """Nothing, once there is no more."""
        while not (self._inbox or self.has_ended or self.closed.done()):
            self._arrived.clear()
            await self._arrived.wait()
        return self._take()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    def deliver_to(self, on_data: Callable[[bytes], None], on_stderr: Callable[[bytes], None]) -> None:
        """Pass what arrives to these functions, in place of `read`."""
        self._on_data = on_data
        self._on_stderr = on_stderr
        if self._inbox:
            on_data(self._take())

    def answer(self, message: Message) -> None:
        self._post(REPLY, json.dumps(message).encode())

    def write_stderr(self, data: bytes) -> None:
        self._post(STDERR, data)

    def end(self) -> None:
        self._post(END, b"")

    def close(self, outcome: Message | None = None) -> None:
        """What has not been sent yet is dropped."""
        self._post(CLOSE, json.dumps(outcome or {}).encode())
        self.finish(outcome or {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def finish(self, outcome: Message) -> None:
        self.multiplexer.channels.pop(self._number, None)
        for future in (self.reply, self.closed):
            if not future.done():
                future.set_result(outcome)
        self._outbox.clear()
        self.writable.set()
        self._arrived.set()

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == DATA:
            self._inbox += payload
            if len(self._inbox) > WINDOW_BYTES:
                raise FramingError
            if self._on_data:
                self._on_data(self._take())
        elif kind == CREDIT:
            self._credit = min(self._credit + int.from_bytes(payload[:4]), WINDOW_BYTES)
            self._flush()
        elif kind == STDERR:
            self._on_stderr(payload)
        elif kind == END:
            self.has_ended = True
        elif kind == CLOSE:
            self.finish(_decode(payload))
        elif kind == REPLY and not self.reply.done():
            self.reply.set_result(_decode(payload))
        self._arrived.set()

    def _take(self) -> bytes:
        data, self._inbox = bytes(self._inbox), bytearray()
        self._owed += len(data)
        if self._owed >= WINDOW_BYTES // 4:
            self._post(CREDIT, self._owed.to_bytes(4))
            self._owed = 0
        return data

    def _flush(self) -> None:
        while self._outbox and self._credit:
            data = self._outbox.popleft()
            if len(data) > self._credit:
                self._outbox.appendleft(data[self._credit :])
                data = data[: self._credit]
            self._credit -= len(data)
            self._post(DATA, data)
        (self.writable.clear if self._outbox else self.writable.set)()

    def _post(self, kind: int, payload: bytes | memoryview) -> None:
        if not self.closed.done():
            self.multiplexer.post(self._number, kind, payload)


class Multiplexer:
    def __init__(self, on_open: Callable[[Channel, Message], None], *, is_gateway: bool) -> None:
        self.channels: dict[int, Channel] = {}
        self._write: Callable[[bytes], object] = lambda _: None
        self.writable = asyncio.Event()
        self.writable.set()
        self._on_open = on_open
        self._next = 1 if is_gateway else 2
        self._buffer = bytearray()
        self._unread = 0
        self.outcome: Message | None = None

    def connect(self, write: Callable[[bytes], object], writable: asyncio.Event | None = None) -> None:
        """Send frames with `write`. The stream clears `writable` while its buffer is full."""
        self._write = write
        if writable is not None:
            self.writable = writable

    def open(self, **request: object) -> Channel:
        channel = self.channels[self._next] = Channel(self, self._next)
        self.post(self._next, OPEN, json.dumps(request).encode())
        self._next += 2
        if self.outcome is not None:
            channel.finish(self.outcome)
        return channel

    def post(self, number: int, kind: int, payload: bytes | memoryview) -> None:
        self._unread = 0 if self.writable.is_set() else self._unread + _HEADER.size + len(payload)
        if self.outcome is None:
            self._write(_HEADER.pack(number, kind, len(payload)) + payload)

    def feed(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size and self.outcome is None:
            number, kind, length = _HEADER.unpack_from(self._buffer)
            if length > WINDOW_BYTES or kind > CLOSE or self._unread > _UNREAD_BYTES:
                raise FramingError
            if len(self._buffer) < (end := _HEADER.size + length):
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            if kind == OPEN:
                self._accept(number, _decode(payload))
            elif channel := self.channels.get(number):
                channel.receive(kind, payload)
        if self.outcome is not None:
            self._buffer.clear()

    def end(self, outcome: Message) -> None:
        self.outcome = self.outcome or outcome
        for channel in list(self.channels.values()):
            channel.finish(outcome)

    def _accept(self, number: int, request: Message) -> None:
        if number % 2 == self._next % 2 or number in self.channels:
            raise FramingError
        channel = self.channels[number] = Channel(self, number)
        if len(self.channels) > MAX_CHANNELS and sum(each % 2 == number % 2 for each in self.channels) > MAX_CHANNELS:
            channel.close({"error": f"More than {MAX_CHANNELS} transfers and connections are open."})
        else:
            self._on_open(channel, request)


def _decode(payload: bytes) -> Message:
    try:
        message = json.loads(payload)
    except (ValueError, RecursionError):
        raise FramingError from None
    if not isinstance(message, dict):
        raise FramingError
    return message


async def splice(channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Carry a TCP connection on a channel, until both directions have ended or one has failed."""

    async def outward() -> None:
        while data := await reader.read(64 * 1024):
            await channel.send(data)
        channel.end()

    sending = asyncio.create_task(outward())
    sending.add_done_callback(lambda task: channel.close() if not task.cancelled() and task.exception() else None)
    try:
        async for data in channel:
            writer.write(data)
            await writer.drain()
        if not channel.closed.done():
            writer.write_eof()
            endings: list[asyncio.Future[Any]] = [sending, channel.closed]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    except (OSError, RuntimeError):
        pass
    finally:
        sending.cancel()
        writer.close()
        channel.close()

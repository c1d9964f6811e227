"""The one stream between the gateway and a sandbox, shared by many channels.

A frame is a channel's number, a kind, a length and that many bytes. The gateway opens odd channels and the sandbox
opens even ones. Each channel has a flow-control window: a sender may send only as much data as the receiver has given
it credit for. So a slow channel holds up no other, and neither end can make the other buffer more than one window for
each channel. Code in a sandbox may take over its end of the stream, so any breach of these rules ends the stream.
"""

import asyncio
import json
import struct
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Self, TypeAlias

Message: TypeAlias = dict[str, Any]

# The kinds of frame
OPEN = 0  # a new channel, with its request as JSON
REPLY = 1  # the first answer to that request, as JSON
DATA = 2
STDERR = 3  # a process's error output, which is not subject to flow control
END = 4  # the sender has no more data
CREDIT = 5  # the receiver has consumed this many bytes
CLOSE = 6  # the channel is finished, with its outcome as JSON

WINDOW_BYTES = 512 * 1024
MAX_CHANNELS = 256  # that the other end may open
_HEADER = struct.Struct("!IBI")
_MAX_UNREAD_BYTES = 64 * 1024 * 1024  # written while the other end is not reading


class FramingError(Exception):
    """The other end has broken the rules of the stream."""


class ChannelClosed(ConnectionError):
    """Data was sent on a channel that is closed."""


class Channel:
    """One request and the data that flows for it, in both directions."""

    def __init__(self, multiplexer: "Multiplexer", number: int) -> None:
        loop = asyncio.get_running_loop()
        self.reply: asyncio.Future[Message] = loop.create_future()  # the outcome, if it closes without a reply
        self.closed: asyncio.Future[Message] = loop.create_future()  # gives the outcome
        self.writable = asyncio.Event()
        self.writable.set()
        self.has_ended = False  # the other end has sent all of its data
        self._on_stderr: Callable[[bytes], None] = lambda _: None
        self.multiplexer: Multiplexer = multiplexer
        self._number = number
        self._inbox = bytearray()
        self._arrived = asyncio.Event()
        self._on_data: Callable[[bytes], None] | None = None
        self._outbox: deque[memoryview] = deque()
        self._credit = WINDOW_BYTES
        self._uncredited_bytes = 0

    def write(self, data: bytes) -> None:
        """Queue data, without waiting for credit."""
        if data and not self.closed.done():
            self._outbox.append(memoryview(data))
            self._flush()

    async def send(self, data: bytes) -> None:
        """Write data, and wait until more may be written."""
        self.write(data)
        await self.writable.wait()
        await self.multiplexer.writable.wait()
        if self.closed.done():
            raise ChannelClosed

    async def read(self) -> bytes:
        """Returns empty bytes once the other end has no more data."""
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
        """Close both ends. Data that has not been sent yet is dropped."""
        self._post(CLOSE, json.dumps(outcome or {}).encode())
        self.finish(outcome or {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def finish(self, outcome: Message) -> None:
        """Close this end only."""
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
        data = bytes(self._inbox)
        self._inbox.clear()
        self._uncredited_bytes += len(data)
        if self._uncredited_bytes >= WINDOW_BYTES // 4:
            self._post(CREDIT, self._uncredited_bytes.to_bytes(4))
            self._uncredited_bytes = 0
        return data

    def _flush(self) -> None:
        while self._outbox and self._credit:
            data = self._outbox.popleft()
            if len(data) > self._credit:
                self._outbox.appendleft(data[self._credit :])
                data = data[: self._credit]
            self._credit -= len(data)
            self._post(DATA, data)
        if self._outbox:
            self.writable.clear()
        else:
            self.writable.set()

    def _post(self, kind: int, payload: bytes | memoryview) -> None:
        if not self.closed.done():
            self.multiplexer.post(self._number, kind, payload)


class Multiplexer:
    """One end of the stream. It calls `on_open` for each channel that the other end opens."""

    def __init__(self, on_open: Callable[[Channel, Message], None], *, is_gateway: bool) -> None:
        self.channels: dict[int, Channel] = {}
        self._write: Callable[[bytes], object] = lambda _: None
        self.writable = asyncio.Event()
        self.writable.set()
        self._on_open = on_open
        self._next_number = 1 if is_gateway else 2
        self._buffer = bytearray()
        self._unread_bytes = 0
        self.outcome: Message | None = None  # set once the stream has ended

    def connect(self, write: Callable[[bytes], object], writable: asyncio.Event | None = None) -> None:
        """Send frames with `write`. The stream clears `writable` while its buffer is full."""
        self._write = write
        if writable is not None:
            self.writable = writable

    def open(self, **request: object) -> Channel:
        number = self._next_number
        self._next_number += 2
        channel = self.channels[number] = Channel(self, number)
        self.post(number, OPEN, json.dumps(request).encode())
        if self.outcome is not None:
            channel.finish(self.outcome)
        return channel

    def post(self, number: int, kind: int, payload: bytes | memoryview) -> None:
        self._unread_bytes = 0 if self.writable.is_set() else self._unread_bytes + _HEADER.size + len(payload)
        if self.outcome is None:
            self._write(_HEADER.pack(number, kind, len(payload)) + payload)

    def feed(self, data: bytes) -> None:
        """Handle bytes that have arrived on the stream. Raises `FramingError` if they break the rules."""
        self._buffer += data
        while len(self._buffer) >= _HEADER.size and self.outcome is None:
            number, kind, length = _HEADER.unpack_from(self._buffer)
            if length > WINDOW_BYTES or kind > CLOSE or self._unread_bytes > _MAX_UNREAD_BYTES:
                raise FramingError
            end = _HEADER.size + length
            if len(self._buffer) < end:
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
        """Close every channel with this outcome, and send nothing more."""
        self.outcome = self.outcome or outcome
        for channel in list(self.channels.values()):
            channel.finish(outcome)

    def _accept(self, number: int, request: Message) -> None:
        if number % 2 == self._next_number % 2 or number in self.channels:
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

    def close_if_failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            channel.close()

    sending = asyncio.create_task(outward())
    sending.add_done_callback(close_if_failed)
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

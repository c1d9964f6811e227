"""An ASGI response that is plain JSON unless something has to be sent ahead of the answer."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from toolscore.protocol import framing, limits

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]
HeaderList: TypeAlias = Sequence[tuple[bytes, bytes]]

EVENT_STREAM = b"text/event-stream"
LINE_STREAM = b"application/jsonl"
JSON = b"application/json"
KEEPALIVE_SECONDS = 3.0  # HTTP clients such as httpx give up after 5 s by default
_JSON_HEADER = (b"content-type", JSON)
_FRAMING: dict[bytes, Callable[[bytes], bytes]] = {EVENT_STREAM: framing.event, LINE_STREAM: framing.line, JSON: bytes}
_KEEPALIVE = {EVENT_STREAM: b": keepalive\n\n", LINE_STREAM: b"", JSON: b" "}

# The streamed replies on the connection of the request that is being served. What waits in them counts as unread.
open_replies: ContextVar[set["HttpReply"] | None] = ContextVar("open_replies", default=None)


async def respond(send: Send, status: int, body: bytes = b"", headers: HeaderList = ()) -> None:
    head = [(b"content-length", b"%d" % len(body)), *headers]
    if body:
        head.append(_JSON_HEADER)
    await send({"type": "http.response.start", "status": status, "headers": head})
    await send({"type": "http.response.body", "body": body})


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class HttpReply:
    """The response to one POST. It becomes a stream as soon as something must be sent before the answer."""

    __slots__ = (
        "_backlog",
        "_backlog_bytes",
        "_ended",
        "_open_replies",
        "_pump",
        "_send",
        "_sending",
        "_wake_up",
        "drained",
        "kind",
    )

    def __init__(self, send: Send, kind: bytes = EVENT_STREAM) -> None:
        self.kind = kind
        self._send = send
        self._open_replies = open_replies.get()  # now, because it may be opened from a server's task
        self._pump: asyncio.Task[None] | None = None
        self._ended = False

    @property
    def unsent_bytes(self) -> int:
        return self._backlog_bytes + self._sending

    @property
    def has_room(self) -> bool:
        """False once the client has stopped reading."""
        return self._pump is None or self._backlog_bytes < limits.BACKLOG_BYTES

    def open(self, kind: bytes | None = None) -> None:
        """Send the headers, and from then on keep the connection alive. With `JSON`, spaces precede the answer."""
        if self._pump is None and not self._ended:
            self.kind = kind or self.kind
            self._backlog: list[bytes] = []
            self._backlog_bytes = self._sending = 0
            self._wake_up = asyncio.Event()
            self.drained = asyncio.Event()
            self.drained.set()
            self._pump = asyncio.create_task(self._stream())
            if (replies := self._open_replies) is not None:
                replies.add(self)
                self._pump.add_done_callback(lambda _: replies.discard(self))

    def keep_alive(self) -> None:
        """Write something that means nothing. Some proxies hold the headers back until the body begins."""
        self.write(_KEEPALIVE[self.kind])

    def push_if_room(self, frame: bytes) -> None:
        """Send something other than an answer, unless the client has stopped reading."""
        if self.has_room:
            self.push(frame)

    def push(self, frame: bytes) -> None:
        self.write(_FRAMING[self.kind](frame))

    def write(self, data: bytes) -> None:
        if not self._ended:
            self.open()
            self._backlog.append(data)
            self._backlog_bytes += len(data)
            if self._backlog_bytes >= limits.BACKLOG_BYTES:
                self.drained.clear()
            self._wake_up.set()

    async def finish(self, frame: bytes | None, status: int = 200, headers: HeaderList = ()) -> None:
        if self._pump is None and frame is not None:
            self._ended = True
            await respond(self._send, status, frame, headers)
            return
        if frame:
            self.push(frame)
        self.end()
        await self.until_sent()

    def end(self) -> None:
        """End the stream after what has been written."""
        if not self._ended:
            self.open()
            self._ended = True
            self._wake_up.set()

    async def until_sent(self) -> None:
        if self._pump:
            await self._pump

    def abandon(self) -> None:
        self._ended = True
        if self._pump:
            self._pump.cancel()
            self._backlog.clear()

    async def _stream(self) -> None:
        head = [(b"content-type", self.kind), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        await self._send({"type": "http.response.start", "status": 200, "headers": head})
        while not self._ended:
            try:
                async with asyncio.timeout(KEEPALIVE_SECONDS):
                    await self._wake_up.wait()
            except TimeoutError:
                self.keep_alive()
            if not self._ended:  # or the request would wait, with its copy of the answer, for the client to read
                await self._flush(more=True)
        await self._flush(more=False)

    async def _flush(self, *, more: bool) -> None:
        body = b"".join(self._backlog)
        self._backlog.clear()
        self._backlog_bytes, self._sending = 0, len(body)
        self._wake_up.clear()
        await self._send({"type": "http.response.body", "body": body, "more_body": more})
        self._sending = 0
        if self._backlog_bytes < limits.BACKLOG_BYTES:
            self.drained.set()

"""One POST and its response: plain JSON if the answer comes soon, or else opened early and kept alive."""

import asyncio

from toolscore.protocol import eras, headers
from toolscore.protocol.calls import McpService
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import Headers
from toolscore.protocol.server.inbound_request import InboundRequest
from toolscore.protocol.server.reply import EVENT_STREAM, JSON, HeaderList, HttpReply, Receive, Send, until_disconnect
from toolscore.protocol.server.resumable import ResumableStream, ResumableStreams
from toolscore.protocol.server.session import Session

WATCH_AFTER_SECONDS = 0.03  # and at most twice that
OPEN_AFTER_SECONDS = 2.0
# For a client that caps the size of an event. This is still well within the minute that proxies allow.
OPEN_LATE_SECONDS = 30.0


class Exchange:
    """The HTTP side of a request or a batch: where its messages go, and what a lost connection means for it."""

    __slots__ = (
        "_http",
        "_receive",
        "_reply",
        "_service",
        "_session",
        "_stream",
        "_streams",
        "inbound",
        "may_open_early",
        "takes_events",
    )

    def __init__(
        self,
        http: Headers,
        receive: Receive,
        send: Send,
        service: McpService,
        session: Session | None,
        streams: ResumableStreams,
    ) -> None:
        accept = http.get(b"accept", b"*/*")
        self.takes_events = EVENT_STREAM in accept or b"*/*" in accept
        self.inbound: InboundRequest | None = None  # None for a batch
        self.may_open_early = True
        self._http = http
        self._receive = receive
        self._reply = HttpReply(send)
        self._service = service
        self._session = session
        self._streams = streams
        self._stream: ResumableStream | None = None

    def emit(self, frame: bytes) -> None:
        """Send something ahead of the answer."""
        if self._reply.kind == JSON:
            if self._session and self._session.stream:
                self._session.stream(frame)
        elif self._is_stateless:
            self._reply.push_if_room(frame)
        else:
            self._resumable_stream().push(frame)

    async def finish(self, answer: bytes | None, status: int = 200, extra: HeaderList = ()) -> None:
        self.may_open_early = False
        if self._stream:
            self._streams.end(self._service, self._stream, answer)
            await self._reply.until_sent()
        else:
            await self._reply.finish(answer, status, extra)

    def close(self) -> None:
        self.may_open_early = False
        if self._stream and not self._stream.has_ended:
            self._streams.end(self._service, self._stream, None)
        self._reply.abandon()

    async def watch(self) -> None:
        """Open the response if the answer is slow to come, and notice if the client goes."""
        opening = asyncio.create_task(self._open_early())
        try:
            await until_disconnect(self._receive)
        finally:
            opening.cancel()
        # A handshake-era client cancels with a message, and may yet come back for its answer.
        if self.inbound and self._is_stateless:
            self.inbound.cancel()

    async def _open_early(self) -> None:
        await asyncio.sleep(OPEN_AFTER_SECONDS)
        as_json = not self.takes_events or (self._caps_events and self._json_loses_nothing)
        if self._caps_events and not as_json:
            await asyncio.sleep(OPEN_LATE_SECONDS - OPEN_AFTER_SECONDS)
        if not self.may_open_early:
            return
        if as_json:
            self._reply.open(JSON)
        elif not self._is_stateless:
            self._resumable_stream()
        self._reply.keep_alive()

    def _resumable_stream(self) -> ResumableStream:
        if self._stream is None:
            request_id = self.inbound.request_id if self.inbound else None
            self._stream = self._streams.begin(self._service, request_id, self._reply)
            version = self._session.version.encode() if self._session else self._http.get(headers.VERSION, b"")
            if version >= eras.EMPTY_EVENTS_VERSION.encode():
                self._stream.prime()
        return self._stream

    @property
    def _is_stateless(self) -> bool:
        return self.inbound is not None and self.inbound.era is Era.STATELESS

    @property
    def _caps_events(self) -> bool:
        """The Python SDK 2.x refuses an event over 1 MiB, and takes the same result as plain JSON."""
        info = self.inbound and self.inbound.info
        has_default_name = bool(info and info.get("name") == "mcp")
        return has_default_name and self._http.get(b"user-agent", b"").startswith(b"python-httpx2")

    @property
    def _json_loses_nothing(self) -> bool:
        """Whether later progress, log lines and questions have another way to the client, or cannot come."""
        if self.inbound and self._is_stateless:
            return self.inbound.progress_token is None and not self.inbound.takes_logs
        return bool(self._session and self._session.stream)


class ExchangeWatcher:
    """Starts `Exchange.watch` for each exchange that lasts a moment. That takes tasks, and most calls end sooner."""

    def __init__(self) -> None:
        self._new: set[Exchange] = set()
        self._due: set[Exchange] = set()  # those that were already there when the timer last went off
        self._watchers: dict[Exchange, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, exchange: Exchange) -> None:
        self._new.add(exchange)
        if self._timer is None:
            self._set_timer()

    def discard(self, exchange: Exchange) -> None:
        if exchange in self._new:
            self._new.remove(exchange)
        elif watcher := self._watchers.pop(exchange, None):
            watcher.cancel()
        else:
            self._due.discard(exchange)

    def _set_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(WATCH_AFTER_SECONDS, self._watch_due)

    def _watch_due(self) -> None:
        for exchange in self._due:
            self._watchers[exchange] = asyncio.create_task(exchange.watch())
        self._due, self._new, self._timer = self._new, set(), None
        if self._due:
            self._set_timer()

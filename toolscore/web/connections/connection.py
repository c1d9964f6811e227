"""One HTTP connection: the deadlines for its requests and its answers, and the size of a request's head."""

import asyncio
import logging
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolscore.protocol import limits, messages
from toolscore.protocol.server.reply import LINE_STREAM, HttpReply, Scope
from toolscore.web.connections.output import Output
from toolscore.web.connections.table import ConnectionTable

logger = logging.getLogger("toolscore")

LATE_SECONDS = 0.5  # for a new connection to send its request, once the gateway is stopping
_UNANSWERED = object()
_STATUS_TEXT = {408: b"Request Timeout", 431: b"Request Header Fields Too Large", 503: b"Service Unavailable"}


class LimitedConnection(HttpToolsProtocol):
    """An HTTP connection that refuses oversized headers, and closes if its client stops sending or reading."""

    _head_bytes = 0  # of the request whose head is being read; -1 inside a body
    _has_received = False  # since the last check

    def __init__(self, table: ConnectionTable, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.table = table
        self.owner: str | None = None
        self.replies: set[HttpReply] = set()
        self.unread = 0
        self.last_read = self._waiting_since = time.monotonic()
        self._checked_cycle: object = None  # the request that had its answer at the last check

    @staticmethod
    def of(scope: Scope) -> "LimitedConnection":
        """The connection on which a request arrived."""
        connection: LimitedConnection = scope["state"]["connection"]
        return connection

    @property
    def is_idle(self) -> bool:
        is_answered = self.cycle is None or self.cycle.response_complete
        return is_answered and self._head_bytes <= 0 and self._output.is_all_taken()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}  # uvicorn copies this into each request's scope
        self._output = Output(transport, self.table.note_large_write)
        if not self.table.add(self):
            self._refuse(503, f"All {self.table.capacity} connections are busy. Retry when a request has ended.")

    def connection_lost(self, exc: Exception | None) -> None:
        self.table.remove(self)
        self.app_state = {}
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._has_received = True
        if self._head_bytes >= 0:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.HEAD_BYTES:
            self._refuse(431, f"The request's headers are larger than {limits.HEAD_BYTES // 1024} KiB.")
        elif self.pipeline and len(self.pipeline) > limits.PIPELINED_REQUESTS:
            self.drop()

    def on_headers_complete(self) -> None:
        self._head_bytes = -1
        super().on_headers_complete()
        if self.cycle:  # a WebSocket has none
            self.cycle.transport = self._output  # type: ignore[assignment]

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # uvicorn would set a timer here, but the table ends idle connections
            self.flow.resume_reading()

    def handle_websocket_upgrade(self) -> None:
        self.table.remove(self)
        self.app_state = {}
        super().handle_websocket_upgrade()

    def check_deadlines(self, now: float) -> None:
        """This also brings `unread` and `last_read` up to date."""
        had_unread = self.unread
        if self._output.measure() or not had_unread:
            self.last_read = now
        self.unread = self._output.held + sum(each.unsent_bytes for each in self.replies)
        if now - self.last_read > limits.STALL_SECONDS:
            logger.warning("Closed a connection of %s, which had stopped reading.", self.owner or "a client")
            self.drop()
        else:
            self._check_request(now)

    def drop(self) -> None:
        """Close the connection at once, and free whatever waits in it."""
        self.table.remove(self)
        if self.cycle and not self.cycle.response_complete:
            self.cycle.disconnected = True
        if self.unread:
            self._output.discard()
        else:
            self.transport.abort()

    def shutdown(self) -> None:
        if self.cycle is None or self._head_bytes > 0:  # it has only just connected, or a request has begun to arrive
            self.loop.call_later(LATE_SECONDS, self._close_when_answered)
        else:
            self._close_when_answered()

    def abort(self) -> None:
        """Drop the connection in the middle of a response."""
        self.cycle.disconnected = True
        self._output.flush()
        self.transport.abort()

    def take_over(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Stop speaking HTTP, for a request that upgrades the connection. The caller answers it, and closes it."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self.cycle.disconnected = True  # so that uvicorn expects no response
        self.connections.discard(self)
        self.table.remove(self)
        self.flow.resume_reading()
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        return reader, asyncio.StreamWriter(self.transport, protocol, reader, self.loop)

    def _unsupported_upgrade_warning(self) -> None:
        """The application gets such a request as an ordinary one, and may call `take_over`."""

    def _close_when_answered(self) -> None:
        self._output.flush()
        super().shutdown()
        if self.scheme == "https" and self.transport.is_closing():  # an idle peer never returns TLS's goodbye
            self.loop.call_later(LATE_SECONDS, self.transport.abort)

    def _check_request(self, now: float) -> None:
        cycle, has_received = self.cycle, self._has_received
        is_answered = cycle is None or cycle.response_complete
        if is_answered:
            # Bytes that trickle in do not put this off, whether they are a head or the rest of a refused body.
            is_waiting = cycle is self._checked_cycle and not self.unread
            seconds = limits.HEAD_SECONDS if cycle is None else limits.IDLE_SECONDS
        else:
            is_waiting, seconds = not has_received and self._awaits_body(), limits.STALL_SECONDS
        self._checked_cycle, self._has_received = cycle if is_answered else _UNANSWERED, False
        if not is_waiting:
            self._waiting_since = now
        elif now - self._waiting_since > seconds:
            if is_answered or cycle.response_started or self.transport.is_closing():
                self.drop()
            else:
                self._refuse(408, f"Nothing more of the request came for {seconds:g} seconds. Send it again.")

    def _awaits_body(self) -> bool:
        if self._head_bytes >= 0 or self.flow.read_paused or self.cycle.waiting_for_100_continue:
            return False
        is_stdio_client = self.replies and (b"content-type", LINE_STREAM) in self.headers
        return not is_stdio_client  # whose body is a conversation, and may pause for any time

    def _refuse(self, status: int, reason: str) -> None:
        body = messages.encode_error(None, messages.RpcError(messages.LIMIT_EXCEEDED, reason))
        head = b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        if not self.transport.is_closing():
            self.transport.write(head % (status, _STATUS_TEXT[status], len(body)) + body)
            self.transport.close()

"""A cap on open connections, and on how long or large a request's head may be."""

import asyncio
import contextlib
import sys

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toolscore.protocol import limits, messages
from toolscore.protocol.server.reply import Scope

HEAD_SECONDS = 30.0  # for a new connection to send its first request
LATE_SECONDS = 0.5  # likewise, once the gateway is stopping
_STATUS_TEXT = {431: b"Request Header Fields Too Large", 503: b"Service Unavailable"}


class LimitedConnection(HttpToolsProtocol):
    """An HTTP connection that refuses oversized headers, closes if it stays silent, and respects the connection cap."""

    _head_bytes = 0  # of the request whose head is being read; -1 inside a body

    @staticmethod
    def of(scope: Scope) -> "LimitedConnection":
        """The connection on which a request arrived."""
        connection: LimitedConnection = scope["state"]["connection"]
        return connection

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}  # uvicorn copies this into each request's scope
        self._first_request = self.loop.call_later(HEAD_SECONDS, self._close_if_silent)
        if len(self.connections) > limits.CONNECTIONS:
            self._refuse(503, f"{limits.CONNECTIONS} connections are open. Close some, or use them again.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._first_request.cancel()
        self.app_state = {}
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes >= 0:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.HEAD_BYTES:
            self._refuse(431, f"The request's headers are larger than {limits.HEAD_BYTES // 1024} KiB.")

    def on_headers_complete(self) -> None:
        self._head_bytes = -1
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def shutdown(self) -> None:
        if self.cycle is None:  # it has only just connected, so its request is on the way
            self.loop.call_later(LATE_SECONDS, self._close_when_answered)
        else:
            self._close_when_answered()

    def abort(self) -> None:
        """Drop the connection in the middle of a response."""
        self.cycle.disconnected = True
        self.transport.abort()

    def take_over(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Stop speaking HTTP, for a request that upgrades the connection. The caller answers it, and closes it."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self.cycle.disconnected = True  # so that uvicorn expects no response
        self.connections.discard(self)
        self.flow.resume_reading()
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        return reader, asyncio.StreamWriter(self.transport, protocol, reader, self.loop)

    def _unsupported_upgrade_warning(self) -> None:
        """The application gets such a request as an ordinary one, and may call `take_over`."""

    def _close_when_answered(self) -> None:
        super().shutdown()
        if self.scheme == "https" and self.transport.is_closing():  # an idle peer never returns TLS's goodbye
            self.loop.call_later(LATE_SECONDS, self.transport.abort)

    def _close_if_silent(self) -> None:
        if self.cycle is None:
            self.transport.close()

    def _refuse(self, status: int, reason: str) -> None:
        body = messages.encode_error(None, messages.RpcError(messages.LIMIT_EXCEEDED, reason))
        head = b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        if not self.transport.is_closing():
            self.transport.write(head % (status, _STATUS_TEXT[status], len(body)) + body)
            self.transport.close()


def raise_open_file_limit() -> None:
    """The usual limit of 1,024 descriptors would be met before the limit on connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * limits.CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, 2 * limits.CONNECTIONS)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

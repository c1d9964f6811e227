"""Another replica, and passing a request on to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator
from ssl import SSLContext

import httpx2

from toolscore.common.tasks import first_of
from toolscore.protocol import framing, messages
from toolscore.protocol.messages import RequestId, RpcError
from toolscore.protocol.server.reply import EVENT_STREAM, HeaderList, Receive, Scope, Send, respond, until_disconnect
from toolscore.store.replicas import Replica

CONNECT_SECONDS = 3.0
NOTIFY_SECONDS = 2.0
_HOP_BY_HOP_HEADERS = (b"connection", b"keep-alive", b"expect", b"upgrade", b"date")
_CUT_SHORT = RpcError(
    messages.SERVER_UNAVAILABLE,
    "The replica that had this request ended before it answered. The request may have had effects.",
)


class PeerUnreachable(Exception):
    """A replica could not be connected to, so it has seen nothing of the request."""


class _ClientDisconnected(Exception):
    pass


def host_name(replica: str) -> str:
    """In its certificate."""
    return f"replica-{replica}"


class Peer:
    """Another replica, and the connection over which requests are forwarded to it."""

    def __init__(self, replica: Replica, context: SSLContext) -> None:
        self.replica = replica
        self.is_listed = True
        self.missed_heartbeats = 0
        self.gone = asyncio.Event()
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=30)
        self._tls = context
        self._transport = httpx2.AsyncHTTPTransport(context, trust_env=False, limits=limits)

    @property
    def takes_work(self) -> bool:
        return self.is_listed and not self.replica.is_draining

    async def forward(
        self, scope: Scope, receive: Receive, send: Send, request_id: RequestId | None, until: asyncio.Event | None
    ) -> None:
        """Its answer goes out as it comes in. A stream that has no end of its own lasts `until` then."""
        body, answer = _RequestBody(scope, receive), _ResponseRelay(send)

        async def relay() -> None:
            with contextlib.suppress(httpx2.TransportError, OSError, _ClientDisconnected):
                async with self._exchange(scope, body.chunks() if body.exists else b"") as response:
                    await answer.copy(response)

        await first_of(relay(), body.until_hung_up(), *(each.wait() for each in (self.gone, until) if each))
        await answer.finish(request_id)

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A connection of the caller's own, for a request that may become a WebSocket."""
        url = httpx2.URL(self.replica.url)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                name = host_name(self.replica.id)
                return await asyncio.open_connection(url.host, url.port or 443, ssl=self._tls, server_hostname=name)
        except OSError as error:
            raise PeerUnreachable(str(error) or "no answer") from None

    async def notify(self, scope: Scope, body: bytes = b"") -> None:
        """For a request that every replica should see, and only one answer."""
        headers = [each for each in scope["headers"] if each[0] not in (b"content-length", b"transfer-encoding")]
        with contextlib.suppress(httpx2.TransportError, OSError, PeerUnreachable):
            async with (
                asyncio.timeout(NOTIFY_SECONDS),
                self._exchange({**scope, "headers": headers}, body) as response,
            ):
                await response.aread()

    async def close(self) -> None:
        self.gone.set()
        await self._transport.aclose()

    @contextlib.asynccontextmanager
    async def _exchange(self, scope: Scope, body: bytes | AsyncIterable[bytes]) -> AsyncIterator[httpx2.Response]:
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        extensions = {
            "target": target,
            "sni_hostname": host_name(self.replica.id),
            "timeout": {"connect": CONNECT_SECONDS},
        }
        headers = _end_to_end_headers(scope["headers"])
        request = httpx2.Request(
            scope["method"], self.replica.url, headers=headers, content=body, extensions=extensions
        )
        try:
            response = await self._transport.handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise PeerUnreachable(str(error) or "no answer") from None
        async with contextlib.aclosing(response):
            yield response


def has_body(scope: Scope) -> bool:
    return any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"])


class _RequestBody:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.exists = has_body(scope)
        self._receive = receive
        self._is_read = asyncio.Event()

    async def chunks(self) -> AsyncIterator[bytes]:
        while (event := await self._receive())["type"] == "http.request":
            yield event.get("body", b"")
            if not event.get("more_body"):
                self._is_read.set()
                return
        raise _ClientDisconnected

    async def until_hung_up(self) -> None:
        if self.exists:
            await self._is_read.wait()
        await until_disconnect(self._receive)


class _ResponseRelay:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._kind: str | None = None
        self._is_whole = False

    async def copy(self, response: httpx2.Response) -> None:
        self._kind = response.headers.get("content-type", "")
        headers = [each for each in _end_to_end_headers(response.headers.raw) if each[0] != b"transfer-encoding"]
        await self._send({"type": "http.response.start", "status": response.status_code, "headers": headers})
        async for data in response.aiter_raw():
            await self._send({"type": "http.response.body", "body": data, "more_body": True})
        self._is_whole = True

    async def finish(self, request_id: RequestId | None) -> None:
        """Any other body that was cut short is left unfinished, which closes the connection."""
        failure = messages.encode_error(request_id, _CUT_SHORT)
        if self._kind is None:
            await respond(self._send, 502 if request_id is None else 200, failure)
        elif self._is_whole or self._kind == EVENT_STREAM.decode():
            last = b"" if self._is_whole or request_id is None else b"\n\n" + framing.event(failure)
            await self._send({"type": "http.response.body", "body": last})


def _end_to_end_headers(headers: HeaderList) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _HOP_BY_HOP_HEADERS]

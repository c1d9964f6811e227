"""Relaying one HTTP request and its response, and after an upgrade such as a WebSocket's, the bytes that follow."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

import h11

from toolscore.common.errors import Failure
from toolscore.common.tasks import first_of
from toolscore.protocol.server.reply import HeaderList, Receive, Scope, Send, until_disconnect
from toolscore.web.connections.connection import LimitedConnection
from toolscore.web.previews.rewriting import AddressRewriter, is_whole_page
from toolscore.web.previews.streams import STALL_SECONDS, Stream, TcpStream, copy

_HOP_BY_HOP_HEADERS = (b"connection", b"keep-alive", b"upgrade", b"expect", b"te", b"trailer", b"proxy-connection")
_SET_BY_OUR_SERVER = (b"date", b"transfer-encoding")
_CONTROLS = re.compile(rb"[\x00-\x1f\x7f]")  # h11 accepts some of these in a header, and uvicorn does not
_MAX_HEAD_BYTES = 256 * 1024


class Exchange:
    """One request from a browser. Nothing that the server answers is trusted: it is parsed, and encoded afresh."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._connection = LimitedConnection.of(scope)
        self._http = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
        self._headers: HeaderList = ()  # the response's
        self._has_answered = False
        self._is_unfinished = False

    @property
    def is_background(self) -> bool:
        """Whether a page made this request, and not a person who opened the page or submitted a form."""
        headers = dict(self._scope["headers"])
        return headers.get(b"sec-fetch-mode", b"navigate") != b"navigate" or b"upgrade" in headers

    async def relay(self, server: Stream, rewriter: AddressRewriter | None = None) -> None:
        """Raises `Failure` if the server gives no answer that could be passed on."""
        try:
            await server.send(self._http.send(self._request(rewriter)) or b"")
            await first_of(self._upload(server), self._download(server, rewriter))
            if self._http.their_state is h11.SWITCHED_PROTOCOL:
                await self._relay_upgraded(server)
        except (OSError, h11.ProtocolError):
            if not self._has_answered:
                raise Failure(
                    "The server in the workspace closed the connection, or did not answer in plain HTTP. "
                    "Look at its output."
                ) from None

    async def refuse(self, status: int, reason: str) -> None:
        """Answer in place of the server. This does nothing once its answer has begun."""
        if self._has_answered:
            return
        body = f"{reason}\n".encode(errors="replace")
        headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body))]
        headers += [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
        await self._start_response(status, [*headers, (b"connection", b"close")])
        await self._send_body(body, is_last=True)

    def close(self) -> None:
        """Drop the connection if the response was cut short, so that the browser does not take it for whole."""
        if self._is_unfinished:
            self._connection.abort()

    def _request(self, rewriter: AddressRewriter | None) -> h11.Request:
        scope = self._scope
        headers = _end_to_end(rewriter.request_headers(scope["headers"]) if rewriter else scope["headers"])
        if dict(scope["headers"]).get(b"upgrade", b"").lower() == b"websocket":
            headers += [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]
        else:
            headers.append((b"connection", b"close"))
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        # Our server has put the names in lower case, and some small servers know them only as browsers write them.
        capitalized = [(name.title().replace(b"Websocket", b"WebSocket"), value) for name, value in headers]
        return h11.Request(method=scope["method"], target=target, headers=capitalized)

    async def _upload(self, server: Stream) -> None:
        """Send the request's body, and return once the browser has left or has its whole answer."""
        try:
            while (event := await self._receive())["type"] == "http.request":
                data = self._http.send(h11.Data(data=event["body"])) if event.get("body") else b""
                end = b"" if event.get("more_body") else self._http.send(h11.EndOfMessage())
                async with asyncio.timeout(STALL_SECONDS):
                    await server.send((data or b"") + (end or b""))
        except TimeoutError:
            raise Failure("The server in the workspace stopped reading the request.") from None
        except (OSError, h11.ProtocolError):
            await until_disconnect(self._receive)  # the server may have answered without reading all of it

    async def _download(self, server: Stream, rewriter: AddressRewriter | None) -> None:
        response = await self._next_event(server)
        while isinstance(response, h11.InformationalResponse) and response.status_code != 101:
            response = await self._next_event(server)
        if not isinstance(response, h11.Response | h11.InformationalResponse) or response.status_code > 599:
            raise ConnectionError
        self._headers = _response_headers(response, rewriter)
        if response.status_code == 101:
            return
        headers, chunks = self._headers, self._body(server)
        if rewriter and is_whole_page(response.status_code, headers):
            chunks = rewriter.page(chunks)
            headers = [each for each in headers if each[0] != b"content-length"]
        await self._start_response(response.status_code, headers)
        async for chunk in chunks:
            await self._send_body(chunk)
        await self._send_body(b"", is_last=True)

    async def _relay_upgraded(self, server: Stream) -> None:
        lines = [b"HTTP/1.1 101 Switching Protocols", b"connection: Upgrade", b"upgrade: websocket"]
        lines += [b"%b: %b" % each for each in self._headers]
        self._has_answered = True
        with contextlib.closing(TcpStream(*self._connection.take_over())) as browser:
            await browser.send(b"\r\n".join(lines) + b"\r\n\r\n" + self._http.trailing_data[0])
            await first_of(copy(server, browser), copy(browser, server))

    async def _body(self, server: Stream) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next_event(server), h11.Data):
            yield bytes(event.data)

    async def _next_event(self, server: Stream) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await server.read())
        return event

    async def _start_response(self, status: int, headers: HeaderList) -> None:
        self._has_answered = self._is_unfinished = True
        async with asyncio.timeout(STALL_SECONDS):
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _send_body(self, data: bytes, *, is_last: bool = False) -> None:
        async with asyncio.timeout(STALL_SECONDS):
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})
        self._is_unfinished = not is_last


def _end_to_end(headers: HeaderList) -> list[tuple[bytes, bytes]]:
    return [each for each in headers if each[0] not in _HOP_BY_HOP_HEADERS]


def _response_headers(
    response: h11.Response | h11.InformationalResponse, rewriter: AddressRewriter | None
) -> HeaderList:
    dropped = list(_SET_BY_OUR_SERVER)
    if response.status_code in (204, 304) or any(name == b"transfer-encoding" for name, _ in response.headers):
        dropped.append(b"content-length")  # it is not the length of what follows
    headers = [
        (name, _CONTROLS.sub(b" ", value)) for name, value in _end_to_end(response.headers) if name not in dropped
    ]
    return rewriter.response_headers(headers) if rewriter else headers

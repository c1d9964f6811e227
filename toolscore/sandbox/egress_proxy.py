"""The egress guard: an HTTP and CONNECT proxy, which is the only way out of a sandbox."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from urllib.parse import urlsplit

import h11

from toolscore.common.addresses import normal_host
from toolscore.common.egress.connections import EgressConnection, EgressDenied, authority, dial
from toolscore.common.egress.rules import EgressRules
from toolscore.sandbox.multiplexer import Channel, Message, splice

HEAD_SECONDS = 30.0
LAST_DATA_SECONDS = 10.0  # for a server to read what is left, once the sandbox has closed the connection
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")
_HOP_BY_HOP_HEADERS = (
    b"host",
    b"connection",
    b"keep-alive",
    b"proxy-connection",
    b"proxy-authorization",
    b"te",
    b"upgrade",
)
_CLOSE = (b"connection", b"close")


Dial = Callable[[str, int, bool], Awaitable[EgressConnection]]  # takes the host, the port and whether it is a tunnel


async def guard(channel: Channel, request: Message, rules: EgressRules, share: AbstractContextManager[None]) -> None:
    """Serve one connection from a sandbox: to the proxy, or to a port that the rules forward to one address.

    `share` is held for as long as the gateway has a descriptor for it.
    """

    async def connect(host: str, port: int, tunnel: bool) -> EgressConnection:
        stack.enter_context(share)
        connection = await dial(rules, host, port, tunnel=tunnel, owner=channel.multiplexer)
        stack.push_async_callback(_close, connection.writer)
        return connection

    async with contextlib.AsyncExitStack() as stack:
        with channel, contextlib.suppress(OSError, h11.ProtocolError):
            if request.get("host") is None:
                await _proxy(channel, connect)
                return
            port = request.get("port")
            if isinstance(port, int) and (host := rules.forwarded.get(port)):
                with contextlib.suppress(EgressDenied):
                    connection = await connect(host, port, True)
                    await splice(channel, connection.reader, connection.writer)


async def _close(writer: asyncio.StreamWriter) -> None:
    """A server that reads nothing would keep a closed connection's descriptor in use for ever."""
    writer.close()
    if writer.transport.get_write_buffer_size():
        try:
            with contextlib.suppress(OSError):  # which includes the timeout
                await asyncio.wait_for(writer.wait_closed(), LAST_DATA_SECONDS)
        finally:
            writer.transport.abort()


async def _proxy(channel: Channel, connect: Dial) -> None:
    client = h11.Connection(h11.SERVER)
    request = await asyncio.wait_for(_next_event(client, channel.read), HEAD_SECONDS)
    if not isinstance(request, h11.Request):
        return
    try:
        host, port, path = _destination(request)
        connection = await connect(host, port, request.method == b"CONNECT")
    except EgressDenied as denial:
        # The reason goes in the status line too, because that is all that clients show of a refused CONNECT.
        reason = f"{'Refused by' if denial.status == 403 else 'From'} the sandbox's egress guard: {denial}".encode()
        head = b"HTTP/1.1 %d %b\r\ncontent-type: text/plain\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        await channel.send(head % (denial.status, reason, len(reason) + 1) + reason + b"\n")
        return
    if request.method == b"CONNECT":
        await channel.send(b"HTTP/1.1 200 Connected\r\n\r\n")
        connection.writer.write(client.trailing_data[0])
        await splice(channel, connection.reader, connection.writer)
    else:
        await _relay(channel, client, _upstream_request(request, authority(host, port), path, connection), connection)


def _destination(request: h11.Request) -> tuple[str, int, bytes]:
    """The host, port and path that a proxy request asks for."""
    is_tunnel = request.method == b"CONNECT"
    target = request.target.decode("latin-1")
    with contextlib.suppress(ValueError):
        url = urlsplit(f"//{target}" if is_tunnel else target)
        host = normal_host(url.hostname or "")
        port = url.port or (0 if is_tunnel else 80)
        if _HOST.fullmatch(host) and port and (is_tunnel or url.scheme == "http"):
            query = f"?{url.query}" if url.query else ""
            return host, port, f"{url.path or '/'}{query}".encode("latin-1")
    raise EgressDenied(400, "expected CONNECT host:port, or a request for a whole http:// URL")


def _upstream_request(
    request: h11.Request, host_and_port: bytes, path: bytes, connection: EgressConnection
) -> h11.Request:
    """The request is rebuilt from the checked host, so that no later hop can read another host out of it."""
    host_and_port = host_and_port.removesuffix(b":80")
    headers = [(b"host", host_and_port), *_end_to_end_headers(request.headers), *(connection.proxy_headers or ())]
    target = path if connection.proxy_headers is None else b"http://" + host_and_port + path
    return h11.Request(method=request.method, target=target, headers=headers)


def _end_to_end_headers(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    kept = [each for each in headers if each[0] not in _HOP_BY_HOP_HEADERS]
    is_chunked = any(name == b"transfer-encoding" for name, _ in kept)
    return [*(each for each in kept if not (is_chunked and each[0] == b"content-length")), _CLOSE]


async def _relay(channel: Channel, client: h11.Connection, request: h11.Request, connection: EgressConnection) -> None:
    """Relay one request and its response. A connection gets only one, because a second could name another host."""
    server = h11.Connection(h11.CLIENT)

    async def upload() -> None:
        event: object = request
        with contextlib.suppress(OSError, h11.ProtocolError, RuntimeError):  # the response may explain the failure
            while isinstance(event, h11.Request | h11.Data):
                connection.writer.write(server.send(event) or b"")
                await connection.writer.drain()
                event = await _next_event(client, channel.read)
            connection.writer.write(server.send(h11.EndOfMessage()) or b"")

    uploading = asyncio.create_task(upload())
    channel.closed.add_done_callback(lambda _: connection.writer.close())
    try:
        while client.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await _next_event(server, lambda: connection.reader.read(64 * 1024))
            if isinstance(event, h11.Response):
                headers = _end_to_end_headers(event.headers)
                event = h11.Response(status_code=event.status_code, reason=event.reason, headers=headers)
            elif isinstance(event, h11.InformationalResponse):
                event = h11.InformationalResponse(status_code=event.status_code, headers=[])
            elif not isinstance(event, h11.Data):
                event = h11.EndOfMessage()
            await channel.send(client.send(event) or b"")
    finally:
        uploading.cancel()


async def _next_event(http: h11.Connection, read: Callable[[], Awaitable[bytes]]) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await read())
    return event

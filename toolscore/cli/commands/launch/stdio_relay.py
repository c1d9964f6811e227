"""Carrying this process's standard input and output to a gateway.

The whole conversation travels in one HTTP request and its response, with one message on each line, so nothing here
reads MCP. This uses h11 and not `GatewayClient`, because httpx cannot send a request while it receives the response.
"""

import asyncio
import contextlib
import json
import select
import sys
from urllib.parse import urlsplit

import h11

from toolscore.client.address import Address
from toolscore.client.errors import GatewayUnreachable
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background, first_of
from toolscore.protocol.stdio import StandardStreams

POLL_SECONDS = 0.02


class _DuplexConnection:
    """An HTTP/1.1 connection that can send and receive at the same time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.CLIENT)

    async def send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")
        await self._writer.drain()

    async def receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(256 * 1024))
        return event


async def relay(address: Address, route: str, streams: StandardStreams) -> None:
    """Returns when the client has left. `GatewayUnreachable` is raised only before any input has been read."""
    url = urlsplit(address.url)
    is_secure = url.scheme == "https"
    headers = [
        ("host", url.netloc),
        ("content-type", "application/jsonl"),
        ("transfer-encoding", "chunked"),
    ]
    if address.key:
        headers.append(("authorization", f"Bearer {address.key}"))
    try:
        reader, writer = await asyncio.open_connection(
            url.hostname, url.port or (443 if is_secure else 80), ssl=is_secure or None
        )
    except OSError as error:
        raise GatewayUnreachable(f"The gateway at {address.url} cannot be reached ({error}). Is it running?") from None
    with contextlib.closing(writer):
        connection = _DuplexConnection(reader, writer)
        try:
            await connection.send(h11.Request(method="POST", target=url.path + route, headers=headers))
            response = await connection.receive()
            if not isinstance(response, h11.Response) or response.status_code != 200:
                raise _refusal(address, response, await connection.receive())
        except (OSError, h11.ProtocolError) as error:
            raise GatewayUnreachable(f"The gateway at {address.url} hung up ({error}).") from None
        await _copy_both_ways(connection, streams)


def _refusal(address: Address, response: object, body: object) -> Failure:
    status = getattr(response, "status_code", None)
    try:
        reason = json.loads(getattr(body, "data", b""))["error"]["message"]
    except (ValueError, KeyError, TypeError):
        reason = f"It answered HTTP {status}."
    message = f"The gateway at {address.url} refused the connection. {reason}"
    return GatewayUnreachable(message) if status == 503 else Failure(message)


async def _copy_both_ways(connection: _DuplexConnection, streams: StandardStreams) -> None:
    input_ended = asyncio.Event()
    sending = Background()

    async def forward_input() -> None:
        with contextlib.suppress(OSError, RuntimeError):  # the other direction reports a broken connection
            async for chunk in streams.chunks():
                await connection.send(h11.Data(chunk))
            input_ended.set()
            await connection.send(h11.EndOfMessage())

    async def forward_output() -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):
            while isinstance(event := await connection.receive(), h11.Data):
                streams.write(event.data)
        if not input_ended.is_set():
            raise Failure("The gateway has stopped, or has hung up because its answers were not read. Connect again.")

    async def until_nobody_reads() -> None:
        """A client that has died waits for no answers, and its calls should be cancelled at once."""
        await input_ended.wait()
        while not _is_broken(streams.output):
            await asyncio.sleep(POLL_SECONDS)

    sending.spawn(forward_input())
    try:
        await first_of(forward_output(), until_nobody_reads())
    finally:
        sending.cancel()


def _is_broken(descriptor: int) -> bool:
    if sys.platform == "win32":
        return False
    watcher = select.poll()
    watcher.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(watcher.poll(0))

"""A stopping server answers a request or refuses its connection. It never resets one, which a balancer cannot retry."""

import asyncio
import contextlib
import socket
import sys

import pytest

from toolscore.app import http_server
from toolscore.app.http_server import HttpServer
from toolscore.protocol.server.reply import respond
from toolscore.web.connections import connection

REQUEST = b"POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n\r\n"


class Listener(socket.socket):
    """It calls `when_empty` between finding its queue empty and being closed."""

    def accept(self):
        try:
            return super().accept()
        except BlockingIOError:
            self.when_empty()
            raise

    def dup(self):
        return socket.fromfd(self.fileno(), self.family, self.type)

    def when_empty(self):
        pass


async def answer(scope, receive, send):
    await respond(send, 204)


@pytest.fixture
async def served():
    with Listener(fileno=socket.create_server(("127.0.0.1", 0)).detach()) as listening:
        server = HttpServer(answer, listening)
        reader, writer = await asyncio.open_connection(*listening.getsockname())
        with contextlib.closing(writer):

            async def ask(request=REQUEST):
                writer.write(request)
                return await reader.readuntil(b"\r\n\r\n")

            await ask()
            server.stop_keeping_connections()
            yield server, listening, writer, ask
        await server.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a socket ignore new clients")
async def test_a_client_that_connects_just_before_the_port_closes_is_refused_and_not_reset(served):
    server, listening, _, _ = served
    address = listening.getsockname()
    with socket.socket() as late:
        late.setblocking(False)
        listening.when_empty = lambda: late.connect_ex(address)
        await server.drain()
        late.settimeout(30)
        with pytest.raises(ConnectionRefusedError):
            await asyncio.to_thread(late.recv, 1)


async def test_behind_a_balancer_a_kept_connection_still_takes_a_request_once_the_port_has_closed(served, monkeypatch):
    server, _, _, ask = served
    monkeypatch.setattr(http_server, "LATE_SECONDS", 600)
    draining = asyncio.create_task(server.drain(until_quiet=True))
    await asyncio.wait([draining], timeout=0.5)  # in which it would otherwise close the idle connections
    assert b"connection: close" in await ask()
    await draining


async def test_a_request_that_has_begun_to_arrive_is_answered(served, monkeypatch):
    server, _, writer, ask = served
    monkeypatch.setattr(connection, "LATE_SECONDS", 600)
    writer.write(REQUEST[:20])
    draining = asyncio.create_task(server.drain())
    await asyncio.wait([draining], timeout=0.5)
    assert (await ask(REQUEST[20:])).startswith(b"HTTP/1.1 204")
    await draining

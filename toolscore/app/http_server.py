"""One listening socket with its HTTP server, and closing it without losing a request."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Callable, Iterator
from functools import partial
from ssl import SSLContext
from typing import Any

import uvicorn

from toolscore.common.errors import Failure, UsageError
from toolscore.protocol import limits
from toolscore.protocol.server.reply import App
from toolscore.web.connections.connection import LATE_SECONDS, LimitedConnection
from toolscore.web.connections.listener import close_listener
from toolscore.web.connections.table import ConnectionTable

POLL_SECONDS = 0.05


def bind(host: str, port: int, port_user: Callable[[], str] = str) -> socket.socket:
    """`port_user` says who is using the port, for the error if it is taken."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Failure(
                f"Port {port} is in use{port_user()}. "
                f"Stop that, or choose another with --port {port % 65535 + 1}, or any free one with --port 0."
            ) from None
        if error.errno == errno.EACCES:
            raise Failure(f"Only root may use port {port}. Choose one above 1023 with --port.") from None
        raise UsageError(
            f"Cannot listen on {host} ({error.strerror}). Give --host an address of this machine."
        ) from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # ours, so that the servers are stopped after the last call and not instead of it


class HttpServer:
    """Serves an ASGI application on a bound socket, and can stop without losing a request."""

    def __init__(
        self, app: App, listening: socket.socket, context: SSLContext | None = None, *, websockets: bool = False
    ) -> None:
        self._listening = listening
        self._new_connection = partial(LimitedConnection, ConnectionTable())
        self._server = _Uvicorn(_configuration(app, self._new_connection, websockets))
        self._server.config.load()
        self._server.config.ssl = context
        self._serving = asyncio.create_task(self._server.serve([listening.dup()]))

    def stop_keeping_connections(self) -> None:
        """Each closes after its next answer, so that none is closed just as a request is sent."""
        closing = (b"connection", b"close")
        self._server.config.encoded_headers.append(closing)
        self._server.server_state.default_headers = [*self._server.server_state.default_headers, closing]

    async def drain(self, *, until_quiet: bool = False) -> None:
        """Take no more connections, and wait for the answers on those that there are.

        With `until_quiet`, idle connections stay open while a balancer is still sending requests on any of them.
        """
        server = self._server
        for each in getattr(server, "servers", ()):
            each.close()
        waiting = await close_listener(self._listening)
        protocol = partial(self._new_connection, server.config, server.server_state, {})
        for connection in waiting:
            with contextlib.suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=server.config.ssl)
        if until_quiet:
            await self._until_quiet()
        server.should_exit = True
        await asyncio.wait([self._serving])

    async def close(self) -> None:
        self._server.should_exit = True
        await asyncio.wait([self._serving], timeout=1)
        self._server.force_exit = True
        await self._serving

    async def _until_quiet(self) -> None:
        """This ends, because each request uses up its connection. A stream from before the notice leaves one idle."""
        state, clock = self._server.server_state, asyncio.get_running_loop().time
        answered, busy_at = state.total_requests, clock()
        while state.connections and clock() < busy_at + LATE_SECONDS:
            await asyncio.sleep(POLL_SECONDS)
            if state.tasks or state.total_requests != answered:
                answered, busy_at = state.total_requests, clock()


def _websocket_class() -> type[asyncio.Protocol]:
    from toolscore.web.connections.websocket import LimitedWebSocket  # here, because only `tasks serve` needs wsproto

    return LimitedWebSocket


def _configuration(app: App, new_connection: Any, websockets: bool) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        http=new_connection,
        ws=_websocket_class() if websockets else "none",
        ws_max_size=limits.REQUEST_BYTES,
        ws_ping_timeout=None,  # a training loop may block its event loop for minutes
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )

"""Where preview links are served: on the gateway's own port, or on a loopback port that is opened for them."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from toolscore.app.runtime import Runtime
from toolscore.protocol.server.reply import App, Receive, Scope, Send, respond
from toolscore.sandbox.workspaces.previews import PREVIEW_HOST, PreviewLinks
from toolscore.web.asgi import GatewayApp

if TYPE_CHECKING:
    from toolscore.app.http_server import HttpServer
    from toolscore.replication.router import ReplicaRouter

_REACHED_AS_LOCALHOST = ("127.0.0.1", "0.0.0.0", "::1", "::")


class PreviewServer:
    """Takes the requests for preview links away from the gateway's application, by their Host header.

    `listening` is the gateway's socket. If there is none, or if `localhost` does not lead to it, the first link opens
    a port on loopback, and `on_new_port` is told.
    """

    def __init__(
        self,
        links: PreviewLinks,
        router: "ReplicaRouter | None",
        closing: asyncio.Event,
        listening: socket.socket | None,
        on_new_port: Callable[[int], None],
    ) -> None:
        host, port = listening.getsockname()[:2] if listening else (None, None)
        self.is_on_gateway_port = listening is not None
        self._links = links
        self._router = router
        self._closing = closing
        self._on_new_port = on_new_port
        self._local_port: int | None = port if host in _REACHED_AS_LOCALHOST else None
        self._own_server: HttpServer | None = None

    def in_front_of(self, app: App, *, is_for_replicas: bool = False) -> App:
        """A request for a link never reaches `app`, even if the link is invalid."""
        router = None if is_for_replicas else self._router  # what another replica has passed on is served here

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            for name, value in scope["headers"]:
                if name == b"host":
                    if host := PREVIEW_HOST.fullmatch(value):
                        from toolscore.web.previews.proxy import PreviewProxy  # here, to keep h11 out of the launch

                        return await PreviewProxy(self._links, router, self._closing).serve(host, scope, receive, send)
                    break
            return await app(scope, receive, send)

        return dispatch

    def local_port(self) -> int:
        if self._local_port is None:
            from toolscore.app.http_server import HttpServer, bind

            with bind("127.0.0.1", 0) as listening:
                self._own_server = HttpServer(self.in_front_of(_not_found), listening)
                self._local_port = int(listening.getsockname()[1])
            self._on_new_port(self._local_port)
        return self._local_port

    async def close(self) -> None:
        if self._own_server:
            self._closing.set()
            await self._own_server.close()


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    await respond(send, 404, b'{"detail":"This port serves only preview links."}')


@asynccontextmanager
async def serve_previews(
    runtime: Runtime, app: GatewayApp, listening: socket.socket | None = None
) -> AsyncIterator[PreviewServer]:
    server = PreviewServer(runtime.previews, app.router, app.closing, listening, runtime.sandboxes.note_gateway_port)
    runtime.previews.listener = server
    try:
        yield server
    finally:
        await server.close()

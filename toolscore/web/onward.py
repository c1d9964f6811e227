"""REST requests that belong to a workspace which another replica serves."""

from typing import TYPE_CHECKING, Any

from fastapi import Request

from toolscore.protocol.serving.reply import Receive, Scope, Send

if TYPE_CHECKING:
    from toolscore.replication.peer import Peer
    from toolscore.replication.routing import Router

_OF_THE_SERVER = ("type", "asgi", "http_version", "server", "client", "scheme", "method", "headers")
_OF_THE_TARGET = ("root_path", "path", "raw_path", "query_string")


class Elsewhere(Exception):
    """It is its own response. `body` is the request's, if that has been read."""

    def __init__(self, router: "Router", peer: "Peer", body: bytes | None) -> None:
        self._router, self._peer, self._body = router, peer, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from toolscore.replication.peer import has_body
        from toolscore.replication.routing import repeating

        body = self._body if has_body(scope) else b""  # whose one event is taken while watching for a hang-up

        def from_the_start() -> Receive:
            return receive if body is None else repeating(body, receive)

        if not await self._router.forward(self._peer, scope, from_the_start(), send):
            afresh = {key: scope[key] for key in (*_OF_THE_SERVER, *_OF_THE_TARGET)}
            await scope["app"](afresh, from_the_start(), send)


async def answer_elsewhere(request: Request, elsewhere: Elsewhere) -> Any:
    return elsewhere


async def require_workspace_here(request: Request, owner: str | None, body: bytes | None = None) -> None:
    router: Router | None = request.app.state.router
    if router and (peer := await router.peer_for_workspace(request.scope, owner)):
        raise Elsewhere(router, peer, body)

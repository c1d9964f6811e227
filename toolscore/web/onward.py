"""REST requests that belong to a workspace which another replica serves."""

from typing import TYPE_CHECKING, Any

from fastapi import Request

from toolscore.gateway.view import View
from toolscore.protocol.serving.reply import Receive, Scope, Send

if TYPE_CHECKING:
    from toolscore.replication.peer import Peer
    from toolscore.replication.routing import Router

_OF_THE_SERVER = ("type", "asgi", "http_version", "server", "client", "scheme", "method", "headers")
_OF_THE_TARGET = ("root_path", "path", "raw_path", "query_string")


class Elsewhere(Exception):
    """Raised before the body is read. It is its own response."""

    def __init__(self, router: "Router", peer: "Peer") -> None:
        self._router, self._peer = router, peer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from toolscore.replication.peer import has_body
        from toolscore.replication.routing import repeating

        if not await self._router.forward(self._peer, scope, receive, send):
            if not has_body(scope):  # its one event was taken while watching for a hang-up
                receive = repeating(b"", receive)
            await scope["app"]({key: scope[key] for key in (*_OF_THE_SERVER, *_OF_THE_TARGET)}, receive, send)


async def answer_elsewhere(request: Request, elsewhere: Elsewhere) -> Any:
    return elsewhere


async def require_workspace_here(request: Request, owner: str | None) -> None:
    router: Router | None = request.app.state.router
    if router and (peer := await router.peer_for_workspace(request.scope, owner)):
        raise Elsewhere(router, peer)


async def require_tool_here(request: Request, view: View, name: str) -> None:
    if router := request.app.state.router:
        await require_workspace_here(request, await router.binding(view, name))

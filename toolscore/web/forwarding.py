"""REST requests that belong to a workspace which another replica serves."""

from typing import TYPE_CHECKING, Any

from fastapi import Request

from toolscore.protocol.server.reply import Receive, Scope, Send

if TYPE_CHECKING:
    from toolscore.replication.peer import Peer
    from toolscore.replication.router import ReplicaRouter

_SERVER_KEYS = ("type", "asgi", "http_version", "server", "client", "scheme", "method", "headers")
_TARGET_KEYS = ("root_path", "path", "raw_path", "query_string")


class ForwardToReplica(Exception):
    """Raised by a route to have another replica answer. It is also the ASGI response that does the forwarding.

    `body` is the request's body, if the route has already read it.
    """

    def __init__(self, router: "ReplicaRouter", peer: "Peer", body: bytes | None) -> None:
        self._router, self._peer, self._body = router, peer, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from toolscore.replication.peer import has_body
        from toolscore.replication.router import replay_body

        body = self._body if has_body(scope) else b""  # watching for a disconnect consumes an empty body

        def from_the_start() -> Receive:
            return receive if body is None else replay_body(body, receive)

        if not await self._router.forward(self._peer, scope, from_the_start(), send):
            afresh = {key: scope[key] for key in (*_SERVER_KEYS, *_TARGET_KEYS)}
            await scope["app"](afresh, from_the_start(), send)


async def handle_forward(request: Request, forward: ForwardToReplica) -> Any:
    return forward


async def require_workspace_here(request: Request, owner: str | None, body: bytes | None = None) -> None:
    router: ReplicaRouter | None = request.app.state.router
    if router and (peer := await router.peer_for_workspace(request.scope, owner)):
        raise ForwardToReplica(router, peer, body)

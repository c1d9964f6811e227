"""Limiting the size of a request's body where FastAPI or Starlette reads it."""

from collections.abc import Callable

from fastapi import HTTPException, Request
from starlette.types import Message

from toolscore.common.text import file_size
from toolscore.protocol.server.reply import App, Receive, Scope, Send
from toolscore.web.connections.claims import owner_of

_MAX_UNCHECKED_BYTES = 256 * 1024


class UncheckedBodyLimit:
    """Caps what is read of a body before its key is checked. FastAPI reads a `Body` parameter first, and whole."""

    def __init__(self, app: App) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope.setdefault("state", {})
        await self._app(scope, _limited(receive, _MAX_UNCHECKED_BYTES, lambda: owner_of(scope) is None), send)


def with_body_limit(request: Request, max_bytes: int) -> Request:
    """The same request, for a reader that has no limit of its own."""
    return Request(request.scope, _limited(request.receive, max_bytes))


def _limited(receive: Receive, max_bytes: int, applies: Callable[[], bool] = lambda: True) -> Receive:
    size = 0

    async def receive_within_limit() -> Message:
        nonlocal size
        event = await receive()
        size += len(event.get("body", b""))
        if size > max_bytes and applies():
            raise too_large(max_bytes)
        return event

    return receive_within_limit


def too_large(max_bytes: int) -> HTTPException:
    return HTTPException(413, f"The body is larger than {file_size(max_bytes)}. Send less.")

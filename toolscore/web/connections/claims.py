"""Whose a connection is. A request says so once its key has been checked."""

from typing import TYPE_CHECKING

from toolscore.common.threads import current_owner
from toolscore.protocol import messages
from toolscore.protocol.server.http import HttpError
from toolscore.protocol.server.reply import Scope, open_replies

if TYPE_CHECKING:
    from toolscore.web.connections.connection import LimitedConnection

ADMIN_OWNER = "the admin"  # which is no agent's name


def owner_of(scope: Scope) -> str | None:
    """None until the request's key has been checked."""
    owner: str | None = scope.get("state", {}).get("owner")
    return owner


async def claim_connection(scope: Scope, owner: str) -> None:
    """Count the request's connection, and what waits in it, toward an agent's limits. Raises `HttpError` over them."""
    state = scope.setdefault("state", {})
    state["owner"] = owner
    current_owner.set(owner)
    connection: LimitedConnection | None = state.get("connection")
    open_replies.set(connection.replies if connection else None)
    if connection is None:  # the client is in this process, or the application is served by its user's own server
        return
    if connection.owner != owner and not connection.table.assign(connection, owner):
        reason = f"{connection.table.agent_capacity} of your connections are busy. Retry when a request has ended."
        refusal = messages.RpcError(messages.LIMIT_EXCEEDED, reason)
        raise HttpError(429, refusal, [(b"retry-after", b"1"), (b"connection", b"close")])
    if connection.flow.write_paused:  # its client asks again without having read the last answer
        await connection.flow.drain()

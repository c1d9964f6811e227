"""The requests that only the handshake era has. All are answered here."""

from collections.abc import Awaitable, Callable

import msgspec

from toolscore.protocol import eras, limits
from toolscore.protocol.calls import McpService, Request
from toolscore.protocol.messages import LIMIT_EXCEEDED, Result, RpcError
from toolscore.protocol.server.envelope import checked_level
from toolscore.protocol.server.session import Session
from toolscore.protocol.server.version_compat import capabilities_for


async def _initialize(request: Request, service: McpService, session: Session) -> Result:
    wanted, capabilities = request.text("protocolVersion"), request.params.get("capabilities")
    info = request.params.get("clientInfo")
    if len(msgspec.json.encode([capabilities, info])) > limits.CLIENT_DESCRIPTION_BYTES:
        size = limits.CLIENT_DESCRIPTION_BYTES // 1024
        raise RpcError(LIMIT_EXCEEDED, f'"capabilities" and "clientInfo" are larger than {size} KiB. Send less.')
    session.version = wanted if wanted in eras.HANDSHAKE_VERSIONS else eras.HANDSHAKE_VERSIONS[-1]
    session.capabilities = capabilities if isinstance(capabilities, dict) else {}
    session.info = info if isinstance(info, dict) else None
    description = await service.describe()
    session.initialized = True
    session.watch(service)
    result: Result = {
        "protocolVersion": session.version,
        "capabilities": capabilities_for(session.version, description.capabilities),
        "serverInfo": description.info,
    }
    if description.instructions:
        result["instructions"] = description.instructions
    if description.meta:
        result["_meta"] = description.meta
    return result


async def _ping(request: Request, service: McpService, session: Session) -> Result:
    return {}


async def _set_level(request: Request, service: McpService, session: Session) -> Result:
    session.log_level = checked_level(request.params.get("level"))
    return {}


async def _subscribe(request: Request, service: McpService, session: Session) -> Result:
    uri = request.text("uri")
    if len(uri) > limits.SUBSCRIBED_URI_LENGTH:
        raise RpcError(
            LIMIT_EXCEEDED, f"A URI of more than {limits.SUBSCRIBED_URI_LENGTH} characters cannot be watched."
        )
    if uri not in session.subscriptions:
        check_subscription_count(len(session.subscriptions) + 1)
        release = await service.subscribe(uri, session.notify, request.caller)
        if session.subscriptions.setdefault(uri, release) is not release:
            release()
    return {}


async def _unsubscribe(request: Request, service: McpService, session: Session) -> Result:
    if release := session.subscriptions.pop(request.text("uri"), None):
        release()
    return {}


def check_subscription_count(wanted: int) -> None:
    if wanted > limits.SUBSCRIPTIONS:
        raise RpcError(LIMIT_EXCEEDED, f"At most {limits.SUBSCRIPTIONS} resources can be watched at once.")


METHODS: dict[str, Callable[[Request, McpService, Session], Awaitable[Result]]] = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
}

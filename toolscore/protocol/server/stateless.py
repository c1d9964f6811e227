"""The requests that only the stateless era has."""

import asyncio
from contextlib import ExitStack, suppress

from toolscore.protocol import eras, limits
from toolscore.protocol.calls import McpService, Request
from toolscore.protocol.messages import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    JsonObject,
    Result,
    RpcError,
    encode_notification,
)
from toolscore.protocol.server.handshake import check_subscription_count
from toolscore.protocol.server.inbound_request import InboundRequest


async def discover(service: McpService) -> Result:
    description = await service.describe()
    result: Result = {
        "supportedVersions": [eras.STATELESS_VERSION],
        "capabilities": description.capabilities,
        "_meta": {**description.meta, eras.SERVER_INFO_KEY: description.info},
    }
    if description.instructions:
        result["instructions"] = description.instructions
    return result


async def listen(request: Request, service: McpService, inbound: InboundRequest, closing: asyncio.Event) -> Result:
    wanted = request.params.get("notifications")
    uris = (wanted.get("resourceSubscriptions") or []) if isinstance(wanted, dict) else None
    if not isinstance(wanted, dict) or not isinstance(uris, list) or not all(isinstance(u, str) for u in uris):
        raise RpcError(INVALID_PARAMS, 'subscriptions/listen needs a "notifications" filter.')
    if inbound.emit is None:
        raise RpcError(INVALID_REQUEST, "subscriptions/listen needs Accept: text/event-stream.")
    check_subscription_count(len(uris))
    inbound.is_listen_stream = True
    offered = (await service.describe()).capabilities
    agreed: JsonObject = {
        name: True
        for capability, name in eras.LIST_CHANGES.values()
        if wanted.get(name) and offered.get(capability, {}).get("listChanged")
    }
    tag = {eras.SUBSCRIPTION_KEY: inbound.request_id}
    early: list[bytes] | None = []  # nothing may come before the acknowledgement

    def send(method: str, params: JsonObject) -> None:
        frame = encode_notification(method, {**params, "_meta": {**params.get("_meta", {}), **tag}})
        if early is not None:
            if len(early) < limits.SUBSCRIPTIONS:
                early.append(frame)
        elif inbound.emit:
            inbound.emit(frame)

    def send_if_agreed(method: str, params: JsonObject) -> None:
        if method in eras.LIST_CHANGES and eras.LIST_CHANGES[method][1] in agreed:
            send(method, params)

    with ExitStack() as held:
        held.callback(service.watch(send_if_agreed))
        for uri in dict.fromkeys(uris):
            with suppress(RpcError):  # the acknowledgement leaves out what cannot be honoured
                held.callback(await service.subscribe(uri, send, inbound))
                agreed.setdefault("resourceSubscriptions", []).append(uri)
        missed, early = early or [], None
        send(eras.ACKNOWLEDGED, {"notifications": agreed})
        for frame in missed:
            inbound.emit(frame)
        await closing.wait()
    return {"_meta": tag}

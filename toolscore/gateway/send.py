"""The end of the call path: handing a request to its server, and putting a fault into words."""

import shlex

from toolscore.gateway.call import Call
from toolscore.protocol import stamps
from toolscore.protocol.calling.transport import ServerFault
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import SERVER_UNAVAILABLE, JsonObject, Result, RpcError, tool_failure
from toolscore.upstream.server import Server


async def send(call: Call) -> Result:
    tool, request = call.tool, call.request
    params = {**request.params, "name": tool.original, "arguments": call.arguments}
    params.pop("task", None)  # tasks are not advertised, and then a call that asks for one runs as usual
    meta = _without_stamps(request.meta)
    if tool.server.entry.is_ours:
        meta = {**meta, stamps.CALLER: {"agent": call.agent, "workspace": call.workspace, "run": call.run}}
        if tool.server.entry.settings.builtin == "search":
            meta[stamps.OPTIONS] = {"egress": tool.server.facilities.workspaces.provider.rules().encode()}
    try:
        return await tool.server.request(
            Request("tools/call", params, request.caller, meta), tool.timeout, tool.mirrors
        )
    except ServerFault as fault:
        return tool_failure(explain(tool.server, fault))


async def relay(server: Server, request: Request, **changes: object) -> Result:
    """Any request other than a tool call. These have no way to show a failure but an error."""
    onward = Request(request.method, {**request.params, **changes}, request.caller, _without_stamps(request.meta))
    try:
        return await server.request(onward)
    except ServerFault as fault:
        raise unavailable(server, fault) from None


def unavailable(server: Server, fault: ServerFault) -> RpcError:
    return RpcError(SERVER_UNAVAILABLE, explain(server, fault))


def explain(server: Server, fault: ServerFault) -> str:
    text = server.entry.redact(f'The server "{server.name}" {fault}')
    return f"{text}\nIts log: `toolscore logs {shlex.quote(server.name)}`."


def _without_stamps(meta: JsonObject) -> JsonObject:
    return meta and {key: value for key, value in meta.items() if not key.startswith(stamps.PREFIX)}

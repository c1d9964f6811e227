"""The end of the call path: handing a request to its server, and putting a fault into words."""

import shlex

from toolscore.gateway.call import Call
from toolscore.gateway.inner import InnerServer
from toolscore.gateway.outcomes import outcome_of, outcome_of_error
from toolscore.protocol import stamps
from toolscore.protocol.calling.transport import ServerFault, TimedOut
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import SERVER_UNAVAILABLE, JsonObject, Result, RpcError, tool_failure
from toolscore.store.record import NOT_FAILED, Outcome
from toolscore.upstream.faults import HeldBack, Withheld
from toolscore.upstream.server import Server


async def send(call: Call) -> Result:
    tool, request, record = call.tool, call.request, call.record
    if isinstance(tool.server, InnerServer):
        return await tool.server.answer(call)
    params = {**request.params, "name": tool.original, "arguments": call.arguments}
    params.pop("task", None)  # tasks are not advertised, and then a call that asks for one runs as usual
    meta = _without_stamps(request.meta)
    if tool.server.entry.is_ours:
        meta = {**meta, stamps.CALLER: {"agent": record.agent, "workspace": record.workspace, "run": record.run}}
        if call.view.is_in_cell:
            meta[stamps.VALUE] = True
        if (builtin := tool.server.entry.settings.builtin) == "search":
            meta[stamps.OPTIONS] = {"egress": tool.server.facilities.workspaces.provider.rules().encode()}
        elif builtin == "code" and call.view.is_in_cell:
            record.outcome = Outcome.CALLER_ERROR
            return tool_failure(f"A cell cannot call {tool.name}, which would wait for that cell. Just run the code.")
        elif builtin == "code" and tool.original == "run":
            call.hub.cells.begin(call)
    call.fault = None
    try:
        result = await tool.server.request(
            Request("tools/call", params, request.caller, meta, request.in_one_piece), tool.timeout, tool.mirrors
        )
    except ServerFault as fault:
        return fail(call, fault)
    except RpcError as error:
        record.outcome = outcome_of_error(error)
        raise RpcError.from_wire(call.hub.recorder.sealer.scrubber.masked(error.to_wire())) from None
    record.outcome = outcome_of(result, tool)
    if record.outcome in NOT_FAILED:
        return result
    masked: Result = call.hub.recorder.sealer.scrubber.masked(result)  # servers quote their keys when those fail
    return masked


def fail(call: Call, fault: ServerFault) -> Result:
    server, call.fault = call.tool.server, fault
    is_our_doing = isinstance(fault, HeldBack) or (server.retired and not isinstance(fault, TimedOut))
    call.record.outcome = Outcome.UNAVAILABLE if is_our_doing else Outcome.SERVER_FAULT
    if isinstance(fault, Withheld):
        call.record.outcome = Outcome.DENIED
    return tool_failure(explain(server, fault))


async def relay(server: Server, request: Request, **changes: object) -> Result:
    """Any request other than a tool call. These have no way to show a failure but an error."""
    onward = Request(request.method, {**request.params, **changes}, request.caller, _without_stamps(request.meta))
    try:
        return await server.request(onward)
    except ServerFault as fault:
        raise unavailable(server, fault) from None
    except RpcError as error:
        raise RpcError(error.code, server.entry.redact(error.message), error.data) from None


def unavailable(server: Server, fault: ServerFault) -> RpcError:
    return RpcError(SERVER_UNAVAILABLE, explain(server, fault))


def explain(server: Server, fault: ServerFault) -> str:
    text = server.entry.redact(f'The server "{server.label}" {fault}')
    return f"{text}\nIts log: `toolscore logs {shlex.quote(server.name)}`."


def _without_stamps(meta: JsonObject) -> JsonObject:
    return meta and {key: value for key, value in meta.items() if not key.startswith(stamps.PREFIX)}

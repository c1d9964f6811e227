"""The layer that sends a call once more, when its server gave no answer and a second one can do no harm."""

import asyncio

from toolscore.gateway.call import Call, Handler
from toolscore.protocol.calling.transport import TimedOut
from toolscore.protocol.messages import HEADER_MISMATCH, Result, RpcError

PAUSE_SECONDS = 0.1


async def retry(forward: Handler, call: Call) -> Result:
    try:
        result = await forward(call)
    except RpcError as error:
        if error.code != HEADER_MISMATCH or not await _learn_new_headers(call):
            raise
    else:
        if not (call.fault and _is_worth_repeating(call)):
            return result
        await asyncio.sleep(PAUSE_SECONDS)
    call.record.attempts += 1
    return await forward(call)


async def _learn_new_headers(call: Call) -> bool:
    """A server that was redeployed may want other arguments repeated in headers. It has not run the call."""
    await call.hub.fleet.recheck([call.tool.server], older_than=0)
    current = call.view.table.get(call.name)
    if current is None or current.server is not call.tool.server or current.mirrors == call.tool.mirrors:
        return False
    call.tool = current
    return True


def _is_worth_repeating(call: Call) -> bool:
    """What was never sent has been tried again already. A timeout would only be waited for twice."""
    server = call.tool.server
    has_lost_state = server.in_workspace and server.entry.settings.builtin  # which the agent must be told
    was_cut_off = call.fault is not None and call.fault.was_sent and not isinstance(call.fault, TimedOut)
    return was_cut_off and call.tool.is_repeatable and not (has_lost_state or server.retired)

"""The layer that sends a call once more, when its server gave no answer and a second one can do no harm."""

import asyncio

from toolscore.gateway.call import Call, Handler
from toolscore.protocol.calling.transport import TimedOut
from toolscore.protocol.messages import Result

PAUSE_SECONDS = 0.1


async def retry(forward: Handler, call: Call) -> Result:
    result = await forward(call)
    if call.fault and _is_worth_repeating(call):
        await asyncio.sleep(PAUSE_SECONDS)
        call.record.attempts += 1
        result = await forward(call)
    return result


def _is_worth_repeating(call: Call) -> bool:
    """What was never sent has been tried again already. A timeout would only be waited for twice."""
    server = call.tool.server
    has_lost_state = server.in_workspace and server.entry.settings.builtin  # which the agent must be told
    was_cut_off = call.fault is not None and call.fault.was_sent and not isinstance(call.fault, TimedOut)
    return was_cut_off and call.tool.is_repeatable and not (has_lost_state or server.retired)

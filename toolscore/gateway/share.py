"""The layer that has agents take turns at a shared server."""

import asyncio
import time

from toolscore.gateway.call import Call, Handler
from toolscore.gateway.limit import refuse
from toolscore.gateway.turns import Turns
from toolscore.protocol.messages import Result


async def share(forward: Handler, call: Call) -> Result:
    server, agent = call.tool.server, call.view.principal
    settings = server.entry.settings
    if server.is_inner or (settings.scope == "workspace" and settings.max_concurrent_calls is None):
        return await forward(call)
    if (turns := call.hub.turns.get(server)) is None:
        turns = call.hub.turns[server] = Turns()
    turns.most, began = settings.max_concurrent_calls, time.monotonic()
    if (turn := turns.take(agent, began)) is None:
        try:
            return await forward(call)
        finally:
            turns.release(agent)
    try:
        await asyncio.wait([turn], timeout=call.tool.timeout or settings.timeout)
        call.record.waited += time.monotonic() - began
        if not turn.done():
            return refuse(call, f'It waited its whole timeout for a turn at the busy server "{server.name}".', 1)
        return await forward(call)
    finally:
        turns.leave(agent, turn)

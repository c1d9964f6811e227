"""The layer that holds an agent to its `callsPerMinute` and `maxConcurrentCalls`."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from toolscore.gateway.call import Call, Handler
from toolscore.kit.text import count
from toolscore.protocol import stamps
from toolscore.protocol.messages import Result, tool_failure
from toolscore.store.record import Outcome

WINDOW_SECONDS = 60


@dataclass
class Usage:
    starts: deque[float] = field(default_factory=deque)  # within the window
    running: int = 0


async def limit(forward: Handler, call: Call) -> Result:
    settings = call.view.policy.settings
    most, at_once = settings.calls_per_minute, settings.max_concurrent_calls
    if not (most or at_once) or not call.is_its_own:
        return await forward(call)
    usage, now = call.hub.usage.setdefault(call.view.principal, Usage()), time.monotonic()
    while usage.starts and usage.starts[0] <= now - WINDOW_SECONDS:
        usage.starts.popleft()
    if most and len(usage.starts) >= most:
        return refuse(call, f"You may make {count(most, 'call')} a minute.", usage.starts[-most] + WINDOW_SECONDS - now)
    if at_once and usage.running - call.view.is_in_cell >= at_once:  # a cell only waits meanwhile
        return refuse(call, f"You may have {count(at_once, 'call')} running at once, and one must end first.", 1)
    if most:
        usage.starts.append(now)
    usage.running += 1
    try:
        return await forward(call)
    finally:
        usage.running -= 1


def refuse(call: Call, reason: str, seconds: float) -> Result:
    call.record.outcome, wait = Outcome.LIMITED, math.ceil(seconds)
    failure = tool_failure(f"Rate limit: this call was not made. {reason} Retry in {wait} s.")
    return {**failure, "_meta": {stamps.RETRY_AFTER: wait}}

"""The layer that holds an agent to its `callsPerMinute` and `maxConcurrentCalls`."""

import math
import time
from contextlib import suppress

from toolscore.gateway.call import Call, Handler
from toolscore.gateway.usage import Usage
from toolscore.kit.text import count
from toolscore.protocol import stamps
from toolscore.protocol.messages import Result, tool_failure
from toolscore.store.admissions import Applicant, Excess, Limits
from toolscore.store.record import Outcome


async def limit(forward: Handler, call: Call) -> Result:
    settings = call.view.policy.settings
    most, at_once = settings.calls_per_minute, settings.max_concurrent_calls
    if not (most or at_once) or not call.is_its_own:
        return await forward(call)
    limits = Limits(most, at_once and at_once + call.view.is_in_cell)  # a cell only waits meanwhile
    hub, agent, now = call.hub, call.view.principal, time.monotonic()
    if (usage := hub.usage.get(agent)) is None:
        usage = hub.usage[agent] = Usage(agent, hub.store.admissions, hub.background)
    if excess := usage.excess_here(limits, now):
        return _refuse_excess(call, excess)
    if most:
        usage.starts.append(now)
    usage.running += 1
    try:
        outcome = await (_among_replicas(forward, call, usage, limits) if hub.store.is_shared else forward(call))
    finally:
        usage.running -= 1
    if not isinstance(outcome, Excess):
        return outcome
    with suppress(ValueError):
        usage.starts.remove(now)
    return _refuse_excess(call, outcome)


async def _among_replicas(forward: Handler, call: Call, usage: Usage, limits: Limits) -> Result | Excess:
    applicant = Applicant(call.record.id, limits, call.hub.replica if limits.at_once else None)
    try:
        return await usage.admit(applicant) or await forward(call)
    finally:
        if applicant.replica:
            await usage.release(applicant.call)


def _refuse_excess(call: Call, excess: Excess) -> Result:
    settings = call.view.policy.settings
    if excess.is_of_rate:
        return refuse(call, f"You may make {count(settings.calls_per_minute or 0, 'call')} a minute.", excess.seconds)
    at_once = count(settings.max_concurrent_calls or 0, "call")
    return refuse(call, f"You may have {at_once} running at once, and one must end first.", excess.seconds)


def refuse(call: Call, reason: str, seconds: float) -> Result:
    call.record.outcome, wait = Outcome.LIMITED, math.ceil(seconds)
    failure = tool_failure(f"Rate limit: this call was not made. {reason} Retry in {wait} s.")
    return {**failure, "_meta": {stamps.RETRY_AFTER: wait}}

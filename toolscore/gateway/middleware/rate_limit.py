"""Holding each agent to its `callsPerMinute` and `maxConcurrentCalls`."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress

from toolscore.common.errors import Outage
from toolscore.common.tasks import Background
from toolscore.common.text import count
from toolscore.gateway.call import Call, Handler
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import Result, tool_failure
from toolscore.store.rate_limits import WINDOW_SECONDS, AdmissionRequest, CallLimits, LimitExceeded, RateLimitStore
from toolscore.store.record import Outcome

RETRY_SECONDS = 1.0
RELEASE_SECONDS = 0.25


class RateLimitMiddleware:
    """Refuses a call that would take its agent over a limit.

    Calls are always counted in this process. With a `shared_store` they are also counted across all replicas, and
    `replica` is this gateway's id among them.
    """

    def __init__(self, shared_store: RateLimitStore | None, replica: str | None, background: Background) -> None:
        self._shared_store = shared_store
        self._replica = replica
        self._background = background
        self._local: dict[str, _LocalUsage] = {}  # by agent
        self._shared: dict[str, _SharedUsage] = {}

    async def handle(self, call_next: Handler, call: Call) -> Result:
        settings = call.view.policy.settings
        per_minute, concurrent = settings.calls_per_minute, settings.max_concurrent_calls
        if not (per_minute or concurrent) or not call.is_made_by_agent:
            return await call_next(call)
        if concurrent and call.view.is_in_cell:
            concurrent += 1  # the cell's own call is only waiting for this one
        limits, agent, now = CallLimits(per_minute, concurrent), call.view.agent, time.monotonic()
        if agent not in self._local:
            self._local[agent] = _LocalUsage()
        usage = self._local[agent]
        if excess := usage.excess(limits, now):
            return _refuse(call, excess)
        if per_minute:
            usage.start_times.append(now)
        usage.running += 1
        try:
            outcome = await self._call_within_shared_limits(call_next, call, limits)
        finally:
            usage.running -= 1
        if not isinstance(outcome, LimitExceeded):
            return outcome
        with suppress(ValueError):  # a refused call does not count
            usage.start_times.remove(now)
        return _refuse(call, outcome)

    async def _call_within_shared_limits(
        self, call_next: Handler, call: Call, limits: CallLimits
    ) -> Result | LimitExceeded:
        if self._shared_store is None:
            return await call_next(call)
        agent = call.view.agent
        if agent not in self._shared:
            self._shared[agent] = _SharedUsage(agent, self._shared_store, self._background)
        usage = self._shared[agent]
        request = AdmissionRequest(call.record.id, limits, self._replica if limits.concurrent else None)
        try:
            if excess := await usage.admit(request):
                return excess
            return await call_next(call)
        finally:
            if request.replica:
                await usage.release(request.call_id)


class _LocalUsage:
    """One agent's calls on this gateway."""

    def __init__(self) -> None:
        self.start_times: deque[float] = deque()  # within the last minute
        self.running = 0

    def excess(self, limits: CallLimits, now: float) -> LimitExceeded | None:
        while self.start_times and self.start_times[0] <= now - WINDOW_SECONDS:
            self.start_times.popleft()
        if limits.per_minute and len(self.start_times) >= limits.per_minute:
            return LimitExceeded(
                is_rate_limit=True, retry_after=self.start_times[-limits.per_minute] + WINDOW_SECONDS - now
            )
        if limits.concurrent and self.running >= limits.concurrent:
            return LimitExceeded(is_rate_limit=False)
        return None


class _SharedUsage:
    """One agent's calls on all replicas. The calls that arrive during one query go to the database together, next."""

    def __init__(self, agent: str, store: RateLimitStore, background: Background) -> None:
        self._agent = agent
        self._store = store
        self._background = background
        self._starting: dict[AdmissionRequest, asyncio.Future[LimitExceeded | None]] = {}
        self._ended: dict[str, asyncio.Future[None]] = {}
        self._has_work = asyncio.Event()
        self._syncing: asyncio.Task[None] | None = None

    async def admit(self, request: AdmissionRequest) -> LimitExceeded | None:
        """While the database is down every call is admitted, so each replica goes by its own count."""
        verdict: asyncio.Future[LimitExceeded | None] = asyncio.get_running_loop().create_future()
        self._starting[request] = verdict
        self._sync_soon()
        try:
            return await asyncio.shield(verdict)
        finally:
            self._starting.pop(request, None)

    async def release(self, call_id: str) -> None:
        """This waits a little for the database, or the caller's next call might find this one still counted."""
        stored = self._ended[call_id] = asyncio.get_running_loop().create_future()
        self._sync_soon()
        await asyncio.wait([stored], timeout=RELEASE_SECONDS)

    def _sync_soon(self) -> None:
        self._has_work.set()
        if self._syncing is None or self._syncing.done():
            self._syncing = self._background.spawn(self._sync())

    async def _sync(self) -> None:
        while self._starting or self._ended:
            self._has_work.clear()
            starting, self._starting = self._starting, {}
            ended = list(self._ended)
            verdicts: list[LimitExceeded | None] = [None] * len(starting)
            with suppress(Outage):
                verdicts = await asyncio.to_thread(self._store.admit, self._agent, list(starting), ended)
                for call_id in ended:
                    self._ended.pop(call_id).set_result(None)
            for waiter, verdict in zip(starting.values(), verdicts, strict=True):
                waiter.set_result(verdict)
            if self._ended:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_work.wait(), RETRY_SECONDS)


def _refuse(call: Call, excess: LimitExceeded) -> Result:
    settings = call.view.policy.settings
    if excess.is_rate_limit:
        reason = f"You may make {count(settings.calls_per_minute or 0, 'call')} a minute."
    else:
        at_once = count(settings.max_concurrent_calls or 0, "call")
        reason = f"You may have {at_once} running at once, and one must end first."
    return rate_limited(call, reason, excess.retry_after)


def rate_limited(call: Call, reason: str, retry_after: float) -> Result:
    """End a call that was not made because of a limit."""
    call.record.outcome = Outcome.LIMITED
    seconds = math.ceil(retry_after)
    failure = tool_failure(f"Rate limit: this call was not made. {reason} Retry in {seconds} s.")
    return {**failure, "_meta": {meta_keys.RETRY_AFTER: seconds}}

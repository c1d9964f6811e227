"""The budget of memory for large requests."""

import asyncio
from collections import Counter
from contextvars import ContextVar
from typing import Any

from toolscore.protocol import limits
from toolscore.protocol.messages import LIMIT_EXCEEDED, RpcError

_budget_of_request: ContextVar["RequestBudget | None"] = ContextVar("budget_of_request", default=None)


def keep_request_until_done(work: asyncio.Task[Any]) -> None:
    """If the request that is being served is large, count it until this work ends, even if it is answered sooner."""
    if budget := _budget_of_request.get():
        budget.hand_over(work)


class RequestBudget:
    """Counts the bytes of the large requests that are arriving or running. Each is held by the task that serves it."""

    def __init__(self) -> None:
        self._held: dict[asyncio.Task[Any] | None, tuple[str, int]] = {}
        self._by_agent: Counter[str] = Counter()
        self._total = 0

    def hold(self, agent: str, size: int) -> None:
        """Say how many bytes this task holds now. Raises `RpcError` if there is no room, and then it holds none."""
        self.release()
        if size <= limits.SMALL_BYTES:
            return
        if self._by_agent[agent] + size > limits.AGENT_REQUEST_BYTES:
            reason = f"Your running requests would take more than {limits.AGENT_REQUEST_BYTES // limits.MIB} MiB."
            raise RpcError(LIMIT_EXCEEDED, f"{reason} Retry when one has ended.")
        # An agent that holds nothing is not what filled the budget, so it may always have one request.
        if self._total + size > limits.ALL_REQUEST_BYTES and self._by_agent[agent]:
            raise RpcError(LIMIT_EXCEEDED, "The gateway is busy with large requests. Send yours one at a time.")
        self._held[asyncio.current_task()] = agent, size
        self._by_agent[agent] += size
        self._total += size
        _budget_of_request.set(self)

    def release(self) -> None:
        if self._held:
            self._release(asyncio.current_task())

    def hand_over(self, work: asyncio.Task[Any]) -> None:
        if held := self._held.pop(asyncio.current_task(), None):
            self._held[work] = held
            work.add_done_callback(self._release)

    def _release(self, task: asyncio.Task[Any] | None) -> None:
        if held := self._held.pop(task, None):
            agent, size = held
            self._by_agent[agent] -= size
            self._total -= size

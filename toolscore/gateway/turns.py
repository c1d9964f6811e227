"""Whose call goes to a shared server next. A server works through what it was sent, so a backlog must wait here."""

import asyncio
from collections import deque

SHARE = 32  # of calls in one server, for each agent, while several use it
CROWDED_SECONDS = 60.0


class Turns:
    def __init__(self) -> None:
        self.most: int | None = None  # for all agents together
        self._running: dict[str, int] = {}
        self._total = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._last_agent, self._last_at, self._crowded_until = "", 0.0, 0.0

    def take(self, agent: str, now: float) -> asyncio.Future[None] | None:
        """None if the call may go now. Either way, `release` or `leave` must follow."""
        if agent != self._last_agent and self._last_agent and (self._total or now - self._last_at < CROWDED_SECONDS):
            self._crowded_until = now + CROWDED_SECONDS
        self._last_agent, self._last_at = agent, now
        if agent not in self._waiting and self._has_room(agent):
            self._admit(agent)
            return None
        self._waiting.setdefault(agent, deque()).append(turn := asyncio.get_running_loop().create_future())
        return turn

    def release(self, agent: str) -> None:
        self._total -= 1
        if left := self._running.pop(agent) - 1:
            self._running[agent] = left
        while self._waiting and (ready := list(filter(self._has_room, self._waiting))):
            # Of those with the fewest running, the first; it then goes to the back.
            chosen = min(ready, key=lambda each: self._running.get(each, 0))
            (queue := self._waiting.pop(chosen)).popleft().set_result(None)
            if queue:
                self._waiting[chosen] = queue
            self._admit(chosen)

    def leave(self, agent: str, turn: asyncio.Future[None]) -> None:
        if turn.done():
            self.release(agent)
        else:
            self._waiting[agent].remove(turn)
            if not self._waiting[agent]:
                del self._waiting[agent]

    def _has_room(self, agent: str) -> bool:
        if self.most is not None and self._total >= self.most:
            return False
        return self._running.get(agent, 0) < SHARE or self._last_at > self._crowded_until

    def _admit(self, agent: str) -> None:
        self._running[agent] = self._running.get(agent, 0) + 1
        self._total += 1

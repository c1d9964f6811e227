"""Sharing a few places among owners, so that one with many requests does not keep the others waiting."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager


class Turns:
    """Hands out `size` places, and at most `per_owner` to one owner. The owners that wait are served in rotation.

    It belongs to no event loop, and any thread may give a place back.
    """

    def __init__(self, size: int, per_owner: int | None = None) -> None:
        self._free = size
        self._per_owner = per_owner or size
        self._held: Counter[object] = Counter()
        self._waiting: dict[object, deque[Future[None]]] = {}  # the owner that was served longest ago is first
        self._lock = threading.RLock()

    @asynccontextmanager
    async def turn(self, owner: object) -> AsyncIterator[None]:
        await self._take(owner)
        try:
            yield
        finally:
            self.give_back(owner)

    def ask(self, owner: object) -> Future[None]:
        """The future is done once the owner has a place, which it must then give back."""
        granted: Future[None] = Future()
        with self._lock:
            self._waiting.setdefault(owner, deque()).append(granted)
            self._hand_out()
        return granted

    async def _take(self, owner: object) -> None:
        if (granted := self.ask(owner)).done():
            return
        try:
            await asyncio.wrap_future(granted)
        except BaseException:
            if not granted.cancel():  # it was granted meanwhile
                self.give_back(owner)
            raise

    def give_back(self, owner: object) -> None:
        with self._lock:
            self._free += 1
            self._held[owner] -= 1
            if not self._held[owner]:
                del self._held[owner]
            self._hand_out()

    def _hand_out(self) -> None:
        while self._free and (owners := [each for each in self._waiting if self._held[each] < self._per_owner]):
            owner = min(owners, key=lambda each: self._held[each])
            queue = self._waiting.pop(owner)
            granted = queue.popleft()
            if queue:
                self._waiting[owner] = queue
            if granted.set_running_or_notify_cancel():
                self._free -= 1
                self._held[owner] += 1
                granted.set_result(None)

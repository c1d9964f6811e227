"""Keeping agents from making payloads faster than the store takes them, which would fill the memory."""

import asyncio

FULL_BATCH_BYTES = 16 * 2**20
SMALL_SHARE_BYTES = 256 * 2**10  # an agent with less than this in a full batch is not what filled it


class Backpressure:
    """Measures the next batch of records, and holds back the agents that filled it until it is being stored."""

    def __init__(self) -> None:
        self.is_full = False
        self._shares: dict[str, int] = {}
        self._total = 0
        self._taken = asyncio.Event()

    def add(self, agent: str, size: int) -> None:
        self._shares[agent] = self._shares.get(agent, 0) + size
        self._total += size
        self.is_full = self._total > FULL_BATCH_BYTES

    def take_batch(self) -> None:
        self._shares, self._total, self.is_full = {}, 0, False
        self._taken.set()  # this wakes those that are waiting now
        self._taken.clear()

    async def wait_for_room(self, agent: str) -> None:
        if self._shares.get(agent, 0) > SMALL_SHARE_BYTES:
            await self._taken.wait()

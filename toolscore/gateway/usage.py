"""What an agent has used of its limits: on this gateway, and over all replicas."""

import asyncio
from collections import deque
from contextlib import suppress

from toolscore.kit.errors import Outage
from toolscore.kit.tasks import Background
from toolscore.store.admissions import WINDOW_SECONDS, Admissions, Applicant, Excess, Limits

RETRY_SECONDS = 1.0
RELEASE_SECONDS = 0.25


class Usage:
    def __init__(self, agent: str, admissions: Admissions, background: Background) -> None:
        self.starts: deque[float] = deque()  # within the window
        self.running = 0
        self._agent = agent
        self._admissions = admissions
        self._background = background
        # What comes while the database is being asked goes to it together, next.
        self._applicants: dict[Applicant, asyncio.Future[Excess | None]] = {}
        self._ended: dict[str, asyncio.Future[None]] = {}
        self._stirred = asyncio.Event()
        self._asking: asyncio.Task[None] | None = None

    def excess_here(self, limits: Limits, now: float) -> Excess | None:
        while self.starts and self.starts[0] <= now - WINDOW_SECONDS:
            self.starts.popleft()
        if limits.per_minute and len(self.starts) >= limits.per_minute:
            return Excess(True, self.starts[-limits.per_minute] + WINDOW_SECONDS - now)
        return Excess(False) if limits.at_once and self.running >= limits.at_once else None

    async def admit(self, applicant: Applicant) -> Excess | None:
        """While the database is down, everyone is: each replica then goes by its own count."""
        verdict: asyncio.Future[Excess | None] = asyncio.get_running_loop().create_future()
        self._applicants[applicant] = verdict
        self._stir()
        try:
            return await asyncio.shield(verdict)
        finally:
            self._applicants.pop(applicant, None)

    async def release(self, call: str) -> None:
        """It waits a little, or the caller's next call might find this one still counted."""
        noted = self._ended[call] = asyncio.get_running_loop().create_future()
        self._stir()
        await asyncio.wait([noted], timeout=RELEASE_SECONDS)

    def _stir(self) -> None:
        self._stirred.set()
        if self._asking is None or self._asking.done():
            self._asking = self._background.spawn(self._ask())

    async def _ask(self) -> None:
        while self._applicants or self._ended:
            self._stirred.clear()
            applicants, self._applicants, ended = self._applicants, {}, list(self._ended)
            verdicts: list[Excess | None] = [None] * len(applicants)
            with suppress(Outage):
                verdicts = await asyncio.to_thread(self._admissions.admit, self._agent, [*applicants], ended)
                for call in ended:
                    self._ended.pop(call).set_result(None)
            for waiting, verdict in zip(applicants.values(), verdicts, strict=True):
                waiting.set_result(verdict)
            if self._ended:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), RETRY_SECONDS)

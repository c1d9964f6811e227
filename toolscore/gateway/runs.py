"""Labels for the runs that callers do not label themselves."""

import asyncio
import os
import time
from contextlib import suppress

from toolscore.gateway.call import Identity
from toolscore.kit.errors import Outage
from toolscore.records.recorder import Recorder
from toolscore.store.store import Store

IDLE_SECONDS = 30 * 60
_SWEEP_ABOVE = 10_000


class Runs:
    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder
        self._current: dict[str, tuple[str, float]] = {}

    async def resume(self) -> None:
        """Those that the last launch left."""
        since = time.time() - IDLE_SECONDS
        for run in await asyncio.to_thread(self._store.history.automatic_runs, self._recorder.source.id, since):
            self._current[Identity(run.agent, run.automatic_in).owner] = run.label, run.last_used

    def ongoing(self, owner: str, now: float) -> str | None:
        if (run := self._current.get(owner)) is None or now - run[1] > IDLE_SECONDS:
            return None
        self._current[owner] = run[0], now
        return run[0]

    async def begin(self, identity: Identity, now: float) -> str:
        label = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        if self._store.is_shared:
            wanted = self._recorder.source.id, identity.agent, identity.workspace, now - IDLE_SECONDS, label
            with suppress(Outage):
                label = await asyncio.to_thread(self._store.history.join_automatic_run, *wanted)
        if len(self._current) > _SWEEP_ABOVE:
            self._current = {key: run for key, run in self._current.items() if now - run[1] <= IDLE_SECONDS}
        if ongoing := self.ongoing(identity.owner, now):  # begun by a call beside this one
            return ongoing
        self._current[identity.owner] = label, now
        return label

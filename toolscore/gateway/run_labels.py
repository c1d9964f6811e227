"""Labels for the runs that callers do not label themselves."""

import asyncio
import os
import time
from contextlib import suppress

from toolscore.common.errors import Outage
from toolscore.gateway.identity import Identity
from toolscore.records.recorder import Recorder
from toolscore.store.store import Store

IDLE_SECONDS = 30 * 60
_SWEEP_ABOVE = 10_000


class RunLabels:
    """Groups a workspace's unlabelled calls into runs. A pause longer than `IDLE_SECONDS` starts a new run."""

    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder
        self._runs: dict[str, tuple[str, float]] = {}  # by workspace: the label, and when it was last used

    async def resume(self) -> None:
        """Continue the runs that were going on when the gateway last stopped."""
        since = time.time() - IDLE_SECONDS
        for run in await asyncio.to_thread(self._store.history.automatic_runs, self._recorder.source.id, since):
            self._runs[Identity(run.agent, run.automatic_in).owner] = run.label, run.last_used

    def current(self, owner: str, now: float) -> str | None:
        if owner not in self._runs:
            return None
        label, last_used = self._runs[owner]
        if now - last_used > IDLE_SECONDS:
            return None
        self._runs[owner] = label, now
        return label

    async def start(self, identity: Identity, now: float) -> str:
        label = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        idle_before = now - IDLE_SECONDS
        if self._store.is_shared:  # another replica may have started the run already
            join = self._store.history.join_automatic_run
            with suppress(Outage):
                label = await asyncio.to_thread(
                    join, self._recorder.source.id, identity.agent, identity.workspace, idle_before, label
                )
        if len(self._runs) > _SWEEP_ABOVE:
            self._runs = {owner: (each, used) for owner, (each, used) in self._runs.items() if used >= idle_before}
        if started_meanwhile := self.current(identity.owner, now):
            return started_meanwhile
        self._runs[identity.owner] = label, now
        return label

"""Taking records off the call path, and storing them in batches."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from toolscore.kit.environment import DATABASE_URL
from toolscore.kit.errors import Failure
from toolscore.kit.redaction import secrets_within
from toolscore.kit.scrubbing import Scrubber
from toolscore.kit.text import count
from toolscore.manifest.loading import Manifest
from toolscore.manifest.sources import Sources
from toolscore.protocol.messages import JsonObject
from toolscore.records import spool
from toolscore.records.pace import Pace
from toolscore.records.sealing import Sealer
from toolscore.records.tally import Tally
from toolscore.registry.scores import Scores, fold
from toolscore.store.batches import Batch, EvidenceRows, Source
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, SECRET_KEY
from toolscore.store.record import Record
from toolscore.store.store import Store

logger = logging.getLogger("toolscore")

BATCH_SECONDS = 0.25
PATIENCE_SECONDS = 1.0  # with a locked store, before saying so
LAST_PATIENCE_SECONDS = 3.0
TRIM_SECONDS = 60.0
BACKLOG_BYTES = 128 * 2**20


class Recorder:
    def __init__(self, store: Store, sources: Sources) -> None:
        self.scores = Scores(store.batches.evidence_since)
        self.source = Source(sources.identity, list(map(str, sources.paths)), 0, 0)
        self.sealer = Sealer(Scrubber(), keeps_payloads=False)
        self.tally = Tally()
        self.listeners: list[Callable[[list[Record]], None]] = [self.tally.add]  # told of sealed records, in a thread
        self.pace = Pace()
        self._store = store
        self._unsaved = self.scores.unsaved
        self._toolsets: dict[str, bytes] = {}  # of the sealed records among those
        # It only grows: a call may outlast the edit that replaced its secret.
        self._secrets = {store.home.key(name) for name in (AGENT_KEY, ADMIN_TOKEN, SECRET_KEY)}
        self._secrets.update(secrets_within([os.environ.get(DATABASE_URL, "")]))
        self._keeps_payloads = False
        self._trouble: str | None = None
        self._lost = 0
        self._suffix, self._last_microsecond = os.urandom(3).hex(), 0
        self._trim_at, self._grown = 0.0, 0
        self._due, self._urgent = asyncio.Event(), asyncio.Event()
        self._is_closing = False
        self._running: asyncio.Task[None] | None = None

    @property
    def state(self) -> JsonObject:
        return {"unsaved": len(self._unsaved), "lost": self._lost, "trouble": self._trouble}

    def configure(self, sources: Sources, manifest: Manifest) -> None:
        settings = manifest.settings.records
        limits = settings.max_age_days * 86400, int(settings.max_size_mb * 2**20)
        self.source = Source(sources.identity, list(map(str, sources.paths)), *limits)
        self._keeps_payloads = settings.payloads
        self.hide(manifest.secrets)
        self._trim_at = 0
        self._running = self._running or asyncio.create_task(self._run())

    def hide(self, secrets: Iterable[str]) -> None:
        self._secrets.update(secrets)
        self.sealer = Sealer(Scrubber(self._secrets), keeps_payloads=self._keeps_payloads)

    def new_id(self, now: float) -> str:
        self._last_microsecond = max(int(now * 1e6), self._last_microsecond + 1)
        return f"{self._last_microsecond:014x}{self._suffix}"

    def add(self, record: Record) -> None:
        self._unsaved.append(record)
        self._due.set()
        if not self._trouble:  # or nobody is to wait for the store
            self.pace.add(record.agent, self.sealer.weigh(record))
            if self.pace.is_full:
                self._urgent.set()

    def tidy_soon(self) -> None:
        """For a gateway that stays: retention should not wait for its first call."""
        self._due.set()

    async def flush(self) -> None:
        """Store the calls that have ended. If that cannot be done, `state` says why."""
        if self._unsaved:
            await asyncio.shield(self._store_unsaved(PATIENCE_SECONDS))

    async def close(self) -> None:
        self._is_closing = True
        self._urgent.set()
        self._due.set()
        if self._running:
            await self._running
        if self._unsaved:
            await self._store_unsaved(LAST_PATIENCE_SECONDS)
        if self._unsaved:
            calls = count(len(self._unsaved), "call")
            try:
                path = spool.put_aside(self._store.home, Batch(self.source, self._unsaved, self._toolsets))
                logger.error("The records of %s are in %s, and the next launch stores them.", calls, path)
            except (OSError, Failure) as error:
                logger.error("The records of %s are lost: %s", calls, error)

    async def _run(self) -> None:
        await self._due.wait()
        while not self._is_closing:
            await _wait(self._urgent, BATCH_SECONDS)
            self._due.clear()
            self._urgent.clear()
            await self._store_unsaved(PATIENCE_SECONDS)
            if not (self._trouble or self._is_closing or self._trim_at == 0):
                await _wait(self._due, TRIM_SECONDS)

    async def _store_unsaved(self, patience: float) -> None:
        async with self.scores.moving:
            records = self._unsaved.copy()
            self.pace.take_batch()
            try:
                if records:
                    self.scores.take(await asyncio.to_thread(self._save, records, patience))
                    del self._unsaved[: len(records)]
                    self._toolsets.clear()
            except Exception as error:
                self._report(str(error) if isinstance(error, Failure) else repr(error))
                self._shed()
            else:
                self._report(None)
            if time.monotonic() > self._trim_at or self._grown > self.source.max_size / 20:
                with suppress(Failure, OSError):  # tried again later; a store that takes no calls is reported
                    await asyncio.to_thread(self._tidy)

    def _save(self, records: list[Record], patience: float) -> EvidenceRows:
        sealer, new = self.sealer, [record for record in records if not record.size]
        for record in new:
            sealer.seal(record, self._toolsets)
            self._grown += record.size
        for listener in self.listeners:
            listener(new)
        batch = Batch(self.source, records, self._toolsets)
        return self._store.batches.save(batch, fold, patience, is_repeat=len(new) < len(records))

    def _tidy(self) -> None:
        self._trim_at, self._grown = time.monotonic() + TRIM_SECONDS, 0
        spool.take_up(self._store)
        if self._store.retention.trim(self.source, PATIENCE_SECONDS):
            self._trim_at = 0

    def _report(self, trouble: str | None) -> None:
        if trouble and not self._trouble:
            logger.error("Calls go on, and their records wait in memory. %s", trouble)
        elif self._trouble and not trouble:
            lost = f"{count(self._lost, 'call')} could not be kept" if self._lost else "none was lost"
            logger.warning("Calls are being recorded again; %s.", lost)
        self._trouble = trouble

    def _shed(self) -> None:
        excess, dropped = sum(record.size for record in self._unsaved) - BACKLOG_BYTES, 0
        while excess > 0:
            excess -= self._unsaved[dropped].size
            dropped += 1
        if dropped and not self._lost:
            logger.error("More than %d MB of records are waiting. The oldest are dropped.", BACKLOG_BYTES >> 20)
        del self._unsaved[:dropped]
        self._lost += dropped


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)

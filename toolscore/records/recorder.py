"""Taking records off the call path, and storing them in batches."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from toolscore.common.environment import DATABASE_URL
from toolscore.common.errors import Failure
from toolscore.common.redaction import secrets_within
from toolscore.common.text import count
from toolscore.common.threads import ThreadPool, with_quick_handover
from toolscore.manifest.loader import Manifest
from toolscore.manifest.sources import Sources
from toolscore.protocol.messages import JsonObject
from toolscore.records import spool
from toolscore.records.backpressure import Backpressure
from toolscore.records.counters import CallCounters
from toolscore.records.encoder import RecordEncoder
from toolscore.records.masking import SecretMasker
from toolscore.registry.scores.scoreboard import Scoreboard, update_stats
from toolscore.store.batches import Batch, EvidenceRows, RecordSource
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, SECRET_KEY
from toolscore.store.record import Record
from toolscore.store.retention import largest_share
from toolscore.store.store import Store

logger = logging.getLogger("toolscore")

BATCH_SECONDS = 0.25
LOCK_TIMEOUT_SECONDS = 1.0  # with a locked store, before saying so
LAST_LOCK_TIMEOUT_SECONDS = 3.0
TRIM_SECONDS = 60.0
TRIM_RETRY_SECONDS = 5.0
BACKLOG_BYTES = 128 * 2**20
_THREADS = ThreadPool("recorder", 4)  # One recorder uses one at a time, but a process may have several gateways.


class Recorder:
    """Collects the records of finished calls and stores them in batches, so that no call waits for the store."""

    def __init__(self, store: Store, sources: Sources) -> None:
        self.scores = Scoreboard(store.batches.evidence_since)
        self.source = RecordSource(sources.identity, list(map(str, sources.paths)), 0, 0)
        own_keys = [store.home.key(name) for name in (AGENT_KEY, ADMIN_TOKEN, SECRET_KEY)]
        self.masker = SecretMasker([*own_keys, *secrets_within([os.environ.get(DATABASE_URL, "")])])
        self.counters = CallCounters()
        # Each is called in a thread, with records that have been encoded.
        self.listeners: list[Callable[[list[Record]], None]] = [self.counters.add]
        self.backpressure = Backpressure()
        self._store = store
        self._unsaved = self.scores.unsaved
        self._toolsets: dict[str, bytes] = {}  # of the unsaved records that have been encoded
        self._encoder = RecordEncoder(self.masker, keeps_payloads=False)
        self._keeps_payloads = False
        self._error: str | None = None
        self._lost = 0
        self._id_suffix = os.urandom(3).hex()
        self._last_microsecond = 0
        self._trim_at = 0.0
        self._bytes_since_trim = 0
        self._due = asyncio.Event()  # there is something to store
        self._urgent = asyncio.Event()  # store it now, without waiting for the batch to fill
        self._is_closing = False
        self._running: asyncio.Task[None] | None = None

    @property
    def state(self) -> JsonObject:
        return {"unsaved": len(self._unsaved), "lost": self._lost, "trouble": self._error}

    @property
    def is_behind(self) -> bool:
        """Whether the store refused the latest records."""
        return self._error is not None

    @property
    def keeps_payloads(self) -> bool:
        return self._keeps_payloads

    def configure(self, sources: Sources, manifest: Manifest) -> None:
        settings = manifest.settings.records
        max_age, max_size = settings.max_age_days * 86400, int(settings.max_size_mb * 2**20)
        self.source = RecordSource(sources.identity, list(map(str, sources.paths)), max_age, max_size)
        self._keeps_payloads = settings.payloads
        self.add_secrets(manifest.secrets)
        self._trim_at = 0
        self._running = self._running or asyncio.create_task(self._run())

    def add_secrets(self, secrets: Iterable[str]) -> None:
        self.masker.add(secrets)
        self._encoder = RecordEncoder(self.masker, keeps_payloads=self._keeps_payloads)  # which has nothing cached

    def new_id(self, now: float) -> str:
        self._last_microsecond = max(int(now * 1e6), self._last_microsecond + 1)
        return f"{self._last_microsecond:014x}{self._id_suffix}"

    def add(self, record: Record, request_bytes: int = 0) -> None:
        self._unsaved.append(record)
        self._due.set()
        if not self._error:  # while the store is down, no call should wait for it
            self.backpressure.add(record.agent, self._encoder.estimate_size(record, request_bytes))
            if self.backpressure.is_full:
                self._urgent.set()

    def schedule_cleanup(self, added_bytes: int = 0) -> None:
        """Delete old records, if that is due. Otherwise it would wait for the next call."""
        self._bytes_since_trim += added_bytes
        self._due.set()

    async def flush(self) -> None:
        """Store the calls that have ended. If that cannot be done, `state` says why."""
        if self._unsaved:
            await asyncio.shield(self._store_unsaved(LOCK_TIMEOUT_SECONDS))

    async def close(self) -> None:
        self._is_closing = True
        self._urgent.set()
        self._due.set()
        if self._running:
            await self._running
        if self._unsaved:
            await self._store_unsaved(LAST_LOCK_TIMEOUT_SECONDS)
        if self._unsaved:
            calls = count(len(self._unsaved), "call")
            try:
                path = spool.write_batch(self._store.home, Batch(self.source, self._unsaved, self._toolsets))
                logger.error("The records of %s are in %s, and the next launch stores them.", calls, path)
            except (OSError, Failure) as error:
                logger.error("The records of %s are lost: %s", calls, error)

    async def _run(self) -> None:
        await self._due.wait()
        while not self._is_closing:
            await _wait(self._urgent, BATCH_SECONDS)
            self._due.clear()
            self._urgent.clear()
            await self._store_unsaved(LOCK_TIMEOUT_SECONDS)
            if not (self._error or self._is_closing or self._trim_at == 0):
                await _wait(self._due, self._trim_at - time.monotonic())

    async def _store_unsaved(self, timeout: float) -> None:
        async with self.scores.save_lock:
            records = self._unsaved.copy()
            self.backpressure.take_batch()
            try:
                if records:
                    self.scores.update(await _THREADS.run(self._save, records, timeout))
                    del self._unsaved[: len(records)]
                    self._toolsets.clear()
            except Exception as error:
                self._report(str(error) if isinstance(error, Failure) else repr(error))
                self._drop_oldest()
            else:
                self._report(None)
            if time.monotonic() > self._trim_at or self._bytes_since_trim > self.source.max_size / 20:
                with suppress(Failure, OSError):  # tried again later; a store that takes no calls is reported
                    await _THREADS.run(with_quick_handover, self._clean_up)

    def _save(self, records: list[Record], timeout: float) -> EvidenceRows:
        encoder, new = self._encoder, [record for record in records if not record.size]
        for record in new:
            encoder.encode(record, self._toolsets)
            self._bytes_since_trim += record.size
        for listener in self.listeners:
            listener(new)
        batch = Batch(self.source, records, self._toolsets)
        return self._store.batches.save(batch, update_stats, timeout, is_repeat=len(new) < len(records))

    def _clean_up(self) -> None:
        self._trim_at, self._bytes_since_trim = time.monotonic() + TRIM_RETRY_SECONDS, 0  # in case this fails
        spool.store_batches(self._store)
        has_more = self._store.retention.trim(self.source, LOCK_TIMEOUT_SECONDS)
        self._trim_at = 0 if has_more else time.monotonic() + TRIM_SECONDS

    def _report(self, error: str | None) -> None:
        if error and not self._error:
            logger.error("Calls go on, and their records wait in memory. %s", error)
        elif self._error and not error:
            lost = f"{count(self._lost, 'call')} could not be kept" if self._lost else "none was lost"
            logger.warning("Calls are being recorded again; %s.", lost)
        self._error = error

    def _drop_oldest(self) -> None:
        """Only the agents with the most waiting lose records."""
        sizes: Counter[str] = Counter()
        for record in self._unsaved:
            sizes[record.agent] += record.size
        share = largest_share(list(sizes.values()), BACKLOG_BYTES)
        kept = []
        for record in self._unsaved:
            if sizes[record.agent] > share:
                sizes[record.agent] -= record.size
            else:
                kept.append(record)
        dropped = len(self._unsaved) - len(kept)
        if dropped and not self._lost:
            logger.error("More than %d MB of records are waiting. The oldest are dropped.", BACKLOG_BYTES >> 20)
        self._unsaved[:] = kept
        self._lost += dropped


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)

"""Keeping a supervised server's definitions current."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolscore.common.tasks import Background
from toolscore.common.threads import in_turn
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol import meta_keys
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.eras import Era
from toolscore.upstream.definitions.cache import CachedDefinitions, DefinitionsCache, modification_times
from toolscore.upstream.definitions.listing import Listing
from toolscore.upstream.definitions.pins import changes_from_pin
from toolscore.upstream.definitions.reader import read_definitions, survives_masking, with_extensions_of
from toolscore.upstream.kinds.connector import Connector

REFRESH_PAUSE_SECONDS = 0.05  # limits how often a server that keeps announcing changes is asked


class LiveListing(Listing):
    """Takes a server's definitions from the lock file or the cache at first, and from the server once it runs."""

    def __init__(
        self,
        connector: Connector[Any],
        cache: DefinitionsCache | None,
        background: Background,
        publish: Callable[[set[str]], None],
    ) -> None:
        """`publish` is called after each read, with the list changes that the server itself announced."""
        super().__init__(None)
        self.may_be_stale = connector.may_change_unnoticed
        self.refreshed: asyncio.Future[None] | None = None  # set while an announced change is being read
        self._connector = connector
        self._cache = cache
        self._background = background
        self._publish = publish
        self._cached: CachedDefinitions | None = None
        self._locked: ServerDefinitions | None = None
        self._announced: set[str] = set()
        self._refreshing = False
        self._rechecking: asyncio.Task[None] | None = None
        self._read_at = 0.0
        self._changes: dict[str, list[str]] = {}
        self._compared: tuple[ServerDefinitions | None, ServerDefinitions | None] = None, None  # to get `_changes`

    @property
    def sources_changed(self) -> bool:
        return modification_times(list(self.sources)) != self.sources

    @property
    def changes(self) -> dict[str, list[str]]:
        if self.pinned is None or self.definitions is None:
            return {}
        definitions, pinned = self._compared
        if definitions is not self.definitions or pinned is not self.pinned:
            self._changes = changes_from_pin(self.definitions, self.pinned, self._connector.entry)
            self._compared = self.definitions, self.pinned
        return self._changes

    def pin(self, locked: ServerDefinitions | None) -> bool:
        """Returns whether the pin changed. First-party code is not pinned, and no lock file has what agents added."""
        entry = self._connector.entry
        if locked == self.pinned or entry.is_first_party or entry.addition:
            return False
        self.pinned = locked
        return True

    def load_cached(self, locked: ServerDefinitions | None) -> bool:
        """Returns whether the definitions are known without asking the server."""
        cached = self._cache.read(self._connector.entry) if self._cache else None
        if cached:
            self._connector.assume_era(cached.era)
            if modification_times(list(cached.sources)) != cached.sources:
                return False
            self._cached = cached
            self.sources = cached.sources
            self.definitions = cached.definitions if survives_masking(cached.definitions) else None
        if self.changes:  # the server last differed from the lock, or the lock is newer; only the server can tell which
            self._locked = locked
            return False
        self.take_from_lock(locked)
        return self.definitions is not None

    def take_from_lock(self, locked: ServerDefinitions | None) -> None:
        """Use the lock file's definitions, if they have changed and were written for this very entry."""
        is_new = locked != self._locked
        self._locked = locked
        if is_new and locked and locked.fingerprint == self._connector.entry.fingerprint and survives_masking(locked):
            self.definitions = locked

    def inherit(self, earlier: Listing) -> None:
        """Keep the replaced server's tools listed until the new one has started."""
        self.definitions = self.definitions or earlier.definitions
        self.sources = modification_times(list(self.sources or earlier.sources))

    async def read(self, client: Client, announced: set[str] | None = None) -> None:
        entry = self._connector.entry
        if self._connector.reads_host_report:
            report = client.description.meta.get(meta_keys.HOST, {})
            sources = _texts(report, "sources")
            # A sandbox's paths may mean nothing here, and must not choose what the gateway watches.
            sources = [each for each in sources if not entry.settings.sandbox or _is_in_own_folder(each, entry)]
            self.sources = modification_times(sources)
            self.problems = _texts(report, "problems")
        self._take(await read_definitions(client, entry), client)
        assert self.definitions
        self.may_be_stale = False
        self._read_at = time.monotonic()
        self._publish(announced or set())
        cached = CachedDefinitions(self.definitions, self._connector.era, self.sources)
        # A list with problems is not cached, so that the next launch reports them too,
        # and the store has the definitions of what agents added.
        if self._cache and cached != self._cached and not (self.problems or entry.addition):
            self._cached = cached
            await in_turn("the definitions", self._cache.write, entry, cached)

    def _take(self, definitions: ServerDefinitions, client: Client) -> None:
        if self.definitions and client.era is Era.HANDSHAKE and self._connector.era is Era.STATELESS:
            definitions = with_extensions_of(self.definitions, definitions)
        self.definitions = definitions

    def recheck(self, client: Client, older_than: float) -> asyncio.Task[None] | None:
        """Read the lists again, for a server that may have had no way to announce a change."""

        async def read_quietly() -> None:
            with suppress(ServerFault):
                await self.read(client)

        if self._rechecking is None or self._rechecking.done():
            if time.monotonic() - self._read_at < older_than:
                return None
            self._rechecking = self._background.spawn(read_quietly())
        return self._rechecking

    def note_change(self, client: Client, method: str) -> None:
        self._announced.add(method)
        self.refreshed = self.refreshed or asyncio.get_running_loop().create_future()
        if not self._refreshing:
            self._refreshing = True
            self._background.spawn(self._refresh(client))

    async def _refresh(self, client: Client) -> None:
        try:
            while announced := self._announced:
                self._announced = set()
                waiting = self.refreshed
                with suppress(ServerFault):  # the next start reads everything again
                    await self.read(client, announced)
                self.refreshed = asyncio.get_running_loop().create_future() if self._announced else None
                if waiting:
                    waiting.set_result(None)
                await asyncio.sleep(REFRESH_PAUSE_SECONDS)
        finally:
            self._refreshing = False


def _texts(report: object, key: str) -> list[str]:
    listed = report.get(key) if isinstance(report, dict) else None
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


def _is_in_own_folder(source: str, entry: ServerEntry) -> bool:
    return "\0" not in source and Path(os.path.normpath(source)).is_relative_to(entry.writable_folder or entry.folder)

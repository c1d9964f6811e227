"""What one server offers, kept current: from the lock or the cache at first, then from the server."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from toolscore.common.tasks import Background
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol import meta_keys
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.transport import ServerFault
from toolscore.upstream.definitions.pins import changed_tools
from toolscore.upstream.definitions.reader import (
    CachedDefinitions,
    DefinitionsCache,
    modification_times,
    read_definitions,
    survives_masking,
)
from toolscore.upstream.kinds.connector import Connector

REFRESH_PAUSE_SECONDS = 0.05  # a server that announces changes without end is not asked without end


class LiveListing:
    def __init__(
        self,
        connector: Connector,
        cache: DefinitionsCache,
        background: Background,
        publish: Callable[[set[str]], None],
    ) -> None:
        """`publish` is told of each new offer, with the changes that the server itself announced."""
        self.definitions: ServerDefinitions | None = None
        # Python code may have changed in ways that no fingerprint shows, such as a module that it imports.
        self.may_be_stale = connector.entry.kind == "python" and not connector.entry.addition
        self.pinned: ServerDefinitions | None = None
        self._changes: tuple[ServerDefinitions | None, ServerDefinitions | None, dict[str, list[str]]] = None, None, {}
        self.sources: dict[str, int] = {}
        self.problems: list[str] = []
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

    @property
    def sources_changed(self) -> bool:
        return modification_times(list(self.sources)) != self.sources

    @property
    def changes(self) -> dict[str, list[str]]:
        """The tools that differ from their pinned definitions, and how."""
        if self.pinned is None or self.definitions is None:
            return {}
        if self._changes[0] is not self.definitions or self._changes[1] is not self.pinned:
            self._changes = (
                self.definitions,
                self.pinned,
                changed_tools(self.definitions, self.pinned, self._connector.entry),
            )
        return self._changes[2]

    def pin(self, locked: ServerDefinitions | None) -> bool:
        """Whether that is news. The user's own code is not pinned, and no lock file has what agents added."""
        entry = self._connector.entry
        if is_new := locked != self.pinned and not (entry.is_first_party or entry.addition):
            self.pinned = locked
        return is_new

    def load_cached(self, locked: ServerDefinitions | None) -> bool:
        """Whether the offer is known without asking."""
        entry = self._connector.entry
        if cached := self._cache.read(entry):
            self._connector.era = cached.era
            if modification_times(list(cached.sources)) != cached.sources:
                return False
            self._cached, self.sources = cached, cached.sources
            self.definitions = cached.offer if survives_masking(cached.offer) else None
        if self.changes:  # it was last seen to differ, or the lock is newer: only the server can tell which
            self._locked = locked
            return False
        self.take_from_lock(locked)
        return self.definitions is not None

    def take_from_lock(self, locked: ServerDefinitions | None) -> None:
        is_new, self._locked = locked != self._locked, locked
        if is_new and locked and locked.fingerprint == self._connector.entry.fingerprint and survives_masking(locked):
            self.definitions = locked

    def inherit(self, earlier: "LiveListing") -> None:
        self.definitions = self.definitions or earlier.definitions
        self.sources = modification_times(list(self.sources or earlier.sources))

    async def read(self, client: Client, announced: set[str] | None = None) -> None:
        entry = self._connector.entry
        if entry.kind in ("python", "openapi"):
            report = client.description.meta.get(meta_keys.HOST, {})
            sources, problems = (_texts(report, key) for key in ("sources", "problems"))
            # A sandbox's paths may mean nothing here, and must not choose what the gateway watches.
            sources = [each for each in sources if not entry.settings.sandbox or _is_beside(each, entry)]
            self.sources, self.problems = modification_times(sources), problems
        self.definitions, self.may_be_stale = await read_definitions(client, entry), False
        self._read_at = time.monotonic()
        self._publish(announced or set())
        cached = CachedDefinitions(self.definitions, self._connector.era, self.sources)
        # Problems should be met again at the next launch, and the store has the offers of what agents added.
        if cached != self._cached and not (self.problems or entry.addition):
            self._cached = cached
            await asyncio.to_thread(self._cache.write, entry, cached)

    def recheck(self, client: Client, older_than: float) -> asyncio.Task[None] | None:
        """Ask again, for a server that may have had no way to tell of a change."""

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
                self._announced, waiting = set(), self.refreshed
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


def _is_beside(source: str, entry: ServerEntry) -> bool:
    return "\0" not in source and Path(os.path.normpath(source)).is_relative_to(entry.writable_folder or entry.folder)

"""A running gateway's parts, and the order in which they start and stop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from toolscore.gateway.hub import Hub
from toolscore.manifest.errors import ManifestError
from toolscore.manifest.loading import Manifest, load
from toolscore.manifest.lock import Offer, read_lock
from toolscore.manifest.sources import Sources
from toolscore.registry.catalog import Catalog
from toolscore.store.store import Store
from toolscore.upstream.fleet import Fleet
from toolscore.upstream.offers import OfferCache
from toolscore.upstream.process import Reaper
from toolscore.upstream.server import Facilities


@dataclass
class Core:
    sources: Sources
    store: Store
    hub: Hub
    manifest: Manifest
    lenient: bool = False
    on_new_sources: Callable[[Sources], None] = lambda _: None

    def follow_sources(self) -> None:
        if (sources := self.sources.current()) != self.sources:
            self.sources = sources
            self.on_new_sources(sources)

    def read(self) -> tuple[Manifest, dict[str, Offer]]:
        """This blocks. Whatever is wrong is in the manifest's `problems`."""
        manifest = load(self.sources, self.store.secrets.get, lenient=self.lenient)
        try:
            return manifest, read_lock(path) if (path := self.sources.lock_path) else {}
        except ManifestError as error:
            manifest.problems += error.problems
            return manifest, {}

    def apply(self, manifest: Manifest, locked: dict[str, Offer]) -> list[str]:
        self.manifest = manifest
        done = self.hub.fleet.apply(manifest.servers, locked)
        self.hub.catalog.rebuild(self.hub.fleet.servers.values(), manifest.settings.max_name_length)
        return done


@asynccontextmanager
async def open_core(
    sources: Sources, store: Store, *, remember: bool = True, eager: bool = True
) -> AsyncIterator[Core]:
    """With no servers as yet: `read` and `apply` bring them in."""
    catalog, reaper = Catalog(), Reaper()
    logs = store.home.folder("logs", sources.identity)
    fleet = Fleet(Facilities(store, reaper, OfferCache(store.home), logs, catalog), remember=remember, eager=eager)
    try:
        yield Core(sources, store, Hub(fleet, catalog), Manifest())
    finally:
        try:
            await fleet.close()
        finally:
            await asyncio.to_thread(reaper.close)

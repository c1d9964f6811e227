"""A running gateway's parts, and the order in which they start and stop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from toolscore.app.human_server import human_server
from toolscore.app.registry_server import implied_registry, registry_server
from toolscore.app.tracing import tracing
from toolscore.gateway.hub import Hub
from toolscore.gateway.path import build_call_path
from toolscore.gateway.policy import Policies
from toolscore.manifest.entries import Entry
from toolscore.manifest.errors import ManifestError
from toolscore.manifest.exposure import Exposure
from toolscore.manifest.loading import Manifest, load
from toolscore.manifest.lock import Offer
from toolscore.manifest.sources import LOCK_NAME, MANIFEST_NAME, Sources
from toolscore.records.recorder import Recorder
from toolscore.registry.catalog import Catalog
from toolscore.sandbox.host import Reaper
from toolscore.sandbox.provider import Provider
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.workspaces import Workspaces
from toolscore.store.additions import Addition
from toolscore.store.store import Store
from toolscore.upstream.fleet import Fleet
from toolscore.upstream.offers import OfferCache
from toolscore.upstream.server import Facilities, Server
from toolscore.upstream.starters import program_in

if TYPE_CHECKING:
    from toolscore.app.replay import Replayer


@dataclass
class Core:
    sources: Sources
    store: Store
    hub: Hub
    manifest: Manifest
    lenient: bool = False
    keeps_spares: bool = False
    replayer: "Replayer | None" = None
    on_new_sources: Callable[[Sources], None] = lambda _: None
    on_applied: Callable[[Manifest], None] = lambda _: None
    _locked: dict[str, Offer] = field(default_factory=dict)

    def follow_sources(self) -> None:
        if (sources := self.sources.current()) != self.sources:
            self.sources = sources
            self.on_new_sources(sources)

    def read(self) -> tuple[Manifest, dict[str, Offer]]:
        """This blocks. Whatever is wrong is in the manifest's `problems`."""
        if self.replayer:
            return self.replayer.manifest(self.store.home.path), {}
        manifest = load(self.sources, self.store.home.path, self.store.secrets.get, lenient=self.lenient)
        try:
            return manifest, manifest.read_lock(self.sources.lock_path) | manifest.shipped_offers()
        except ManifestError as error:
            manifest.problems += error.problems
            return manifest, {}

    def apply(self, manifest: Manifest, locked: dict[str, Offer]) -> list[str]:
        self.manifest, self._locked = manifest, locked
        manifest.exposure.save((MANIFEST_NAME, LOCK_NAME))  # before any agent can write
        enabled = [entry for entry in manifest.servers.values() if not entry.settings.disabled]
        self.hub.uses_scores = manifest.registry is None or manifest.registry.use_scores
        has_lock = bool(self.sources.lock_path and self.sources.lock_path.exists())
        self.hub.unpinned = [
            each.name for each in enabled if has_lock and not (each.is_ours or self.replayer or each.name in locked)
        ]
        slow = [entry for entry in enabled if entry.settings.builtin == "code" and not entry.unresolved]

        def warm_up(spare: Sandbox) -> None:
            spare.prepare(program_in(spare, slow[0]))

        self.hub.workspaces.configure(manifest, warm_up if slow and self.keeps_spares else None)
        if not self.replayer:
            self.hub.recorder.configure(self.sources, manifest)
        self.hub.desk.settings = manifest.settings.approvals
        done = self.serve()
        self.on_applied(manifest)
        return done

    def serve(self) -> list[str]:
        """Bring the fleet in line with the manifest, and with what agents have added."""
        hub, manifest = self.hub, self.manifest
        shared_before = _shared(hub.additions.served.values())
        added, offers = hub.additions.entries()
        if added:
            hub.recorder.hide(secret for entry in added.values() for secret in entry.redact.secrets)
        own = manifest.servers | ({} if self.replayer else implied_registry(manifest))
        done = hub.fleet.apply(
            own | {name: each for name, each in added.items() if name not in own}, offers | self._locked
        )
        authors = frozenset(each.agent for each in hub.additions.served.values())
        is_edited = manifest.settings.agents != hub.policies.written
        if is_edited or authors != hub.policies.authors:
            hub.policies = Policies(manifest.settings.agents, authors)
        hub.catalog.rebuild(hub.fleet.servers.values(), manifest.settings.max_name_length)
        if is_edited or shared_before != _shared(hub.additions.served.values()):
            hub.catalog.announce_all()
        return done + ["the agents' policies changed"] * is_edited


def _shared(additions: Iterable[Addition]) -> set[str]:
    return {each.name for each in additions if each.is_shared}


@asynccontextmanager
async def open_core(
    sources: Sources, store: Store, *, remember: bool = True, eager: bool = True
) -> AsyncIterator[Core]:
    """With no servers as yet: `read` and `apply` bring them in."""
    catalog, reaper, replayer = Catalog(), Reaper(), _replayer(sources)
    logs = store.home.folder("logs", sources.identity)
    workspaces = Workspaces(Provider(store.home, reaper, store.places if store.is_shared else None))
    facilities = Facilities(store, reaper, workspaces, OfferCache(store.home), logs, catalog)
    fleet = Fleet(facilities, replayer.server if replayer else _make_server, remember=remember, eager=eager)
    recorder = Recorder(store, sources)
    async with AsyncExitStack() as stack:
        path = build_call_path(traced=await stack.enter_async_context(tracing()))
        handlers = (replayer.answer, replayer.refuse) if replayer else (path, recorder.add)
        hub = Hub(store, fleet, catalog, workspaces, recorder, *handlers)
        stack.push_async_callback(recorder.close)
        stack.push_async_callback(asyncio.to_thread, reaper.close)
        stack.push_async_callback(workspaces.close)
        stack.push_async_callback(fleet.close)
        stack.push_async_callback(hub.close)
        await hub.runs.resume()
        core = Core(sources, store, hub, Manifest(Exposure(store.home.path)), replayer=replayer)
        hub.additions.on_change = core.serve
        yield core


def _make_server(entry: Entry, facilities: Facilities) -> Server:
    inner = {"registry": registry_server, "human": human_server}.get(entry.settings.builtin or "")
    return inner(entry, facilities) if inner else Server(entry, facilities)


def _replayer(sources: Sources) -> "Replayer | None":
    if sources.flags.replay is None:
        return None
    from toolscore.app.replay import Replayer

    return Replayer(sources.flags.replay)

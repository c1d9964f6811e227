"""Starting every server afresh, to see what it offers now."""

import asyncio
from dataclasses import dataclass, field

from toolscore.app.core import open_core
from toolscore.gateway.status import server_statuses
from toolscore.manifest.loading import Manifest
from toolscore.manifest.lock import Offer
from toolscore.manifest.sources import Sources
from toolscore.protocol.messages import JsonObject
from toolscore.registry.shelf import Shelf
from toolscore.sandbox.report import Trial, try_sandbox
from toolscore.store.store import Store
from toolscore.upstream.offers import without_secrets
from toolscore.upstream.server import Server

AT_ONCE = 8  # a manifest of fifty servers must not time out from its own crowding


@dataclass
class Survey:
    offers: dict[str, Offer] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    statuses: list[JsonObject] = field(default_factory=list)
    shelves: dict[str, Shelf] = field(default_factory=dict)
    sandbox: Trial | None = None


async def survey(sources: Sources, store: Store, manifest: Manifest, *, with_sandbox: bool = False) -> Survey:
    found, turn = Survey(), asyncio.Semaphore(AT_ONCE)
    async with open_core(sources, store, remember=False, eager=False) as core:

        async def visit(server: Server) -> JsonObject:
            async with turn:
                await server.discover()
                status = next(each for each in server_statuses(core.hub) if each["name"] == server.name)
                await server.stop()
            return status

        core.apply(manifest, {})
        servers = [server for server in core.hub.fleet.servers.values() if server.entry.implied is None]
        found.statuses = list(await asyncio.gather(*map(visit, servers)))
        found.shelves = {server.name: core.hub.catalog.shelves[server.name] for server in servers}
        if with_sandbox and any(server.entry.settings.sandbox for server in servers):
            found.sandbox = await try_sandbox(core.hub.workspaces.provider)
    for server in servers:
        if offer := server.listing.offer:
            found.offers[server.name] = without_secrets(offer, server.entry)
        else:
            found.unreachable.append(server.name)
    return found

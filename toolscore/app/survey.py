"""Starting every server afresh to see what it offers now, for `toolscore sync` and `toolscore doctor`."""

import asyncio
from dataclasses import dataclass, field

from toolscore.app.runtime import RuntimeOptions, open_runtime
from toolscore.manifest.loader import Manifest
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.sources import Sources
from toolscore.protocol.messages import JsonObject
from toolscore.registry.server_catalog import ServerCatalog
from toolscore.sandbox.report import SandboxCheck, check_sandbox
from toolscore.store.store import Store
from toolscore.upstream.definitions.reader import without_secrets
from toolscore.upstream.server import Server

MAX_CONCURRENT_STARTS = 8  # or fifty servers would slow each other down until they time out


@dataclass
class Survey:
    """What the manifest's servers said when they were started, and which of them could not be."""

    definitions: dict[str, ServerDefinitions] = field(default_factory=dict)
    unreachable: list[str] = field(default_factory=list)
    statuses: list[JsonObject] = field(default_factory=list)
    catalogs: dict[str, ServerCatalog] = field(default_factory=dict)
    sandbox: SandboxCheck | None = None


async def survey(sources: Sources, store: Store, manifest: Manifest, *, with_sandbox: bool = False) -> Survey:
    found, slots = Survey(), asyncio.Semaphore(MAX_CONCURRENT_STARTS)
    async with open_runtime(sources, store, RuntimeOptions(use_cached_lists=False)) as runtime:

        async def start_and_stop(server: Server) -> JsonObject:
            async with slots:
                await server.discover()
                status = next(each for each in runtime.status.servers() if each["name"] == server.name)
                await server.stop()
            return status

        runtime.apply(manifest)
        servers = [server for server in runtime.servers.by_name.values() if server.entry.implied is None]
        found.statuses = list(await asyncio.gather(*map(start_and_stop, servers)))
        found.catalogs = {server.name: runtime.catalog.by_server[server.name] for server in servers}
        if with_sandbox and any(server.entry.settings.sandbox for server in servers):
            found.sandbox = await check_sandbox(runtime.sandboxes)
    for server in servers:
        if definitions := server.listing.definitions:
            found.definitions[server.name] = without_secrets(definitions, server.entry)
        else:
            found.unreachable.append(server.name)
    return found

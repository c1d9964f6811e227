"""A core that reloads itself and answers HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from toolscore.app.core import Core, open_core
from toolscore.app.reload import Reloader
from toolscore.gateway.keys import Keys
from toolscore.kit.tasks import Background
from toolscore.manifest.sources import Sources
from toolscore.protocol.eras import TOOLS_CHANGED
from toolscore.protocol.serving.edge import Edge
from toolscore.protocol.serving.http import HttpEndpoint
from toolscore.protocol.serving.passports import Passports
from toolscore.store.cipher import derive_key
from toolscore.store.home import Home
from toolscore.store.store import Store
from toolscore.web.front import Front
from toolscore.web.guard import Guard

SWEEP_SECONDS = 60.0
INDEX_DELAY_SECONDS = 1.0
LARGE_CATALOG = 200


@dataclass(frozen=True)
class Service:
    core: Core
    keys: Keys
    edge: Edge
    front: Front

    def end_waiting(self, *, keeps_parked: bool = False) -> None:
        """End what would never end by itself. Running calls go on."""
        self.front.is_stopping = True
        (self.edge.closing.set if keeps_parked else self.edge.close)()
        self.core.hub.desk.close()


@asynccontextmanager
async def open_service(
    sources: Sources, home: Home, guard: Guard, *, auth: bool, lenient: bool = False, replica: str | None = None
) -> AsyncIterator[Service]:
    with await asyncio.to_thread(Store, home) as store:
        async with open_core(sources, store) as core:
            core.lenient, core.keeps_spares = lenient, True
            reloader, background = Reloader(core), Background()
            keys, edge = Keys(store), Edge(derive_key(home, "protocol state"), replica=replica)
            core.on_applied = lambda manifest: setattr(keys, "jwt", manifest.settings.jwt)
            await reloader.load()
            endpoint = HttpEndpoint(edge, Passports(derive_key(home, "sessions")) if replica else None)
            background.spawn(reloader.run())
            background.spawn(_expire_sessions(endpoint))
            background.spawn(core.hub.additions.keep_following())
            background.spawn(_index_ahead(core))
            background.spawn(core.hub.workspaces.provider.keep_tidy())
            core.hub.recorder.tidy_soon()
            service = Service(core, keys, edge, Front(core.hub, keys, endpoint, guard, auth=auth))
            try:
                yield service
            finally:
                service.end_waiting()
                service.front.revocations.close()
                reloader.stop()
                await background.close()


async def _index_ahead(core: Core) -> None:
    """A first search indexes a small catalog by itself, so the model takes no memory until it is wanted."""
    hub, changed = core.hub, asyncio.Event()
    hub.catalog.watch(lambda _, method, *__: changed.set() if method == TOOLS_CHANGED else None)
    while True:
        await asyncio.sleep(INDEX_DELAY_SECONDS)
        changed.clear()
        if "registry" in core.manifest.builtins and len(hub.catalog.tools) > LARGE_CATALOG:
            await (await hub.finder()).catch_up()
        await changed.wait()


async def _expire_sessions(endpoint: HttpEndpoint) -> None:
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        endpoint.sessions.expire()

"""A runtime for a gateway that keeps running, with the background work that keeps it current."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolscore.app.reload import Reloader
from toolscore.app.runtime import Runtime, RuntimeOptions, open_runtime
from toolscore.common.tasks import Background
from toolscore.manifest.sources import Sources
from toolscore.protocol.eras import TOOLS_CHANGED
from toolscore.protocol.messages import JsonObject
from toolscore.store.home import Home
from toolscore.store.store import Store

INDEX_DELAY_SECONDS = 1.0
LARGE_CATALOG = 200


@asynccontextmanager
async def open_live_runtime(
    sources: Sources, home: Home, *, allow_missing_variables: bool = False, replica: str | None = None
) -> AsyncIterator[Runtime]:
    """Its manifest has been applied, and is applied again after each edit."""
    options = RuntimeOptions(
        discover_at_start=True,
        keep_spare_sandboxes=True,
        allow_missing_variables=allow_missing_variables,
        replica=replica,
    )
    with await asyncio.to_thread(Store, home) as store:
        async with open_runtime(sources, store, options) as runtime:
            reloader, background = Reloader(runtime), Background()
            await reloader.load()
            runtime.catalog.build_in_background(runtime.background)
            if runtime.resumer:
                await runtime.resumer.restore_files()
            background.spawn(reloader.run())
            background.spawn(runtime.agent_servers.refresh_forever())
            background.spawn(runtime.sandboxes.sweep_periodically())
            background.spawn(runtime.checkpoints.prune_periodically())
            background.spawn(runtime.task_runner.adopt_abandoned(forever=store.is_shared))
            background.spawn(_index_large_catalog(runtime))
            runtime.recorder.schedule_cleanup()
            try:
                yield runtime
            finally:
                reloader.stop()
                await background.close()


async def _index_large_catalog(runtime: Runtime) -> None:
    """A small catalog is indexed by its first search, so that the embedding model takes no memory until then."""
    tools_changed = asyncio.Event()

    def on_change(server: str, method: str, params: JsonObject, recipient: str | None) -> None:
        if method == TOOLS_CHANGED:
            tools_changed.set()

    runtime.catalog.watch(on_change)
    while True:
        await asyncio.sleep(INDEX_DELAY_SECONDS)
        tools_changed.clear()
        if "registry" in runtime.manifest.builtins and len(runtime.catalog.tools) > LARGE_CATALOG:
            engine = await runtime.tool_search.engine()
            await engine.update_index()
        await tools_changed.wait()

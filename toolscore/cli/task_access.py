"""What the `tasks` commands need: the gateway, and the models."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from pathlib import Path

import httpx2

from toolscore.cli.address import find_address
from toolscore.cli.options import sources_of
from toolscore.cli.output import hush_servers
from toolscore.manifest.errors import ManifestError
from toolscore.manifest.loader import load
from toolscore.store.home import AGENT_KEY, Home
from toolscore.store.store import Store
from toolscore.tasks.model import ChatModel
from toolscore.tasks.toolbox import Toolbox
from toolscore.upstream.kinds import SERVER_SCHEMA
from toolscore.upstream.transports.http import new_client


@asynccontextmanager
async def open_toolbox(manifests: list[Path] | None) -> AsyncIterator[Toolbox]:
    """The manifest's running gateway, or else one inside this command."""
    home = Home.locate()
    hush_servers()
    if address := find_address(manifests, home):
        headers = {"authorization": f"Bearer {address.key}"}
        async with new_client(httpx2.URL(address.url), base_url=address.url, headers=headers) as client:
            yield Toolbox(client)
        return
    from toolscore.app.live_runtime import open_live_runtime
    from toolscore.app.web_app import open_web_app
    from toolscore.web.host_check import HostOriginCheck
    from toolscore.web.task_runner import in_process_client

    async with (
        open_live_runtime(sources_of(manifests, home), home) as runtime,
        open_web_app(runtime, HostOriginCheck(None), require_key=True) as app,
        in_process_client(app, home.key(AGENT_KEY)) as client,
    ):
        yield Toolbox(client)


@asynccontextmanager
async def open_models(
    manifests: list[Path] | None, usual: str | None, **given: object
) -> AsyncIterator[Callable[[str | None], ChatModel]]:
    """Yields the model for each profile. `given` is what the flags say, which wins."""
    with Store(home := Home.locate()) as store:
        manifest = load(sources_of(manifests, home), SERVER_SCHEMA, home.path, store.secrets.get, lenient=True)
    if problems := [each for each in manifest.problems if each.key[:1] in ((), ("tasks",))]:
        raise ManifestError(*problems)

    @cache
    def model_for(profile: str | None) -> ChatModel:
        stack.push_async_callback(
            (model := ChatModel(manifest.settings.tasks.profile(profile or usual, **given))).aclose
        )
        return model

    async with AsyncExitStack() as stack:
        yield model_for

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
from toolscore.manifest.loading import load
from toolscore.store.home import AGENT_KEY, Home
from toolscore.store.store import Store
from toolscore.tasks.model import Model
from toolscore.tasks.toolbox import Toolbox
from toolscore.upstream.http import new_client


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
    from toolscore.app.service import open_service
    from toolscore.web.guard import Guard
    from toolscore.web.task_host import client_within

    async with (
        open_service(sources_of(manifests, home), home, Guard(None), auth=True) as service,
        client_within(service.front, home.key(AGENT_KEY)) as client,
    ):
        yield Toolbox(client)


@asynccontextmanager
async def open_models(
    manifests: list[Path] | None, usual: str | None, **given: object
) -> AsyncIterator[Callable[[str | None], Model]]:
    """Yields the model for each profile. `given` is what the flags say, which wins."""
    with Store(home := Home.locate()) as store:
        manifest = load(sources_of(manifests, home), home.path, store.secrets.get, lenient=True)
    if problems := [each for each in manifest.problems if each.key[:1] in ((), ("tasks",))]:
        raise ManifestError(*problems)

    @cache
    def model_for(profile: str | None) -> Model:
        stack.push_async_callback((model := Model(manifest.settings.tasks.profile(profile or usual, **given))).aclose)
        return model

    async with AsyncExitStack() as stack:
        yield model_for

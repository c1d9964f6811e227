"""Building the ASGI application that serves a runtime over HTTP."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from toolscore.app.episodes_on_demand import EpisodesOnDemand
from toolscore.app.runtime import Runtime
from toolscore.common.tasks import Background
from toolscore.protocol.server.dispatcher import Dispatcher
from toolscore.protocol.server.http import HttpEndpoint
from toolscore.protocol.server.reply import App
from toolscore.protocol.server.session_ids import SignedSessionIds
from toolscore.store.cipher import derive_key
from toolscore.web.asgi import GatewayApp
from toolscore.web.auth.logins import admin_logins
from toolscore.web.episode_addresses import EpisodeAddresses
from toolscore.web.host_check import HostOriginCheck
from toolscore.web.status_reports import StatusReports

if TYPE_CHECKING:
    from toolscore.replication.members import Membership

SESSION_SWEEP_SECONDS = 60.0


@asynccontextmanager
async def open_web_app(
    runtime: Runtime,
    host_check: HostOriginCheck,
    *,
    require_key: bool,
    members: "Membership | None" = None,
    stdio_command: Sequence[str] = (),
) -> AsyncIterator[GatewayApp]:
    """`members` is given to a replica. `stdio_command` is what the dashboard tells desktop clients to run."""
    home = runtime.store.home
    dispatcher = Dispatcher(derive_key(home, "protocol state"), replica=runtime.options.replica)
    session_ids = router = None
    if members:
        from toolscore.replication.router import ReplicaRouter  # here, because its HTTP client is slow to import

        session_ids = SignedSessionIds(derive_key(home, "sessions"))
        router = ReplicaRouter(members, runtime.recorder, runtime.agent_servers, dispatcher.closing)
    endpoint = HttpEndpoint(dispatcher, session_ids)
    flush_records = router.flush_all if router else runtime.recorder.flush
    episodes = EpisodesOnDemand(runtime, members)

    def load_rest_api(app: GatewayApp) -> App:
        from starlette.routing import NoMatchFound

        from toolscore.app.rest_api import build_rest_api

        api = build_rest_api(runtime, app)
        if runtime.options.discover_at_start:  # The gateway keeps running, and has other callers.
            with suppress(NoMatchFound):
                api.url_path_for("")  # FastAPI finishes each route when it first meets it, which would be on the loop
        return api

    def stdio_entry() -> tuple[list[str], dict[str, str]]:
        """A client finds this gateway by its home and its manifest's files, which may have appeared since launch."""
        command = [*stdio_command, *runtime.sources.arguments] if stdio_command else []
        return command, {"TOOLSCORE_HOME": str(home.path)}

    app = GatewayApp(
        gateway_for=runtime.gateway_for,
        servers=runtime.servers,
        keys=runtime.keys,
        logins=admin_logins(runtime.store),
        endpoint=endpoint,
        host_check=host_check,
        router=router,
        status_reports=StatusReports(runtime.status, runtime.recorder, runtime.keys, flush_records, stdio_entry),
        episode_addresses=EpisodeAddresses(episodes, derive_key(home, "episodes"), runtime.keys, router),
        load_rest_api=load_rest_api,
        require_key=require_key,
    )
    background = Background()
    background.spawn(_expire_sessions(endpoint))
    if runtime.options.discover_at_start:  # a gateway that serves one command leaves them to the next
        background.spawn(episodes.watch_for_leftovers())
    try:
        yield app
    finally:
        end_waiting_requests(runtime, app)
        app.revocations.close()
        await background.close()
        await episodes.close()


def end_waiting_requests(runtime: Runtime, app: GatewayApp, *, keep_suspended_calls: bool = False) -> None:
    """End the requests that would never end by themselves, such as streams and approvals. Running calls go on."""
    app.end_streams(keep_suspended_calls=keep_suspended_calls)
    runtime.end_waiting_calls()


async def _expire_sessions(endpoint: HttpEndpoint) -> None:
    while True:
        await asyncio.sleep(SESSION_SWEEP_SECONDS)
        endpoint.sessions.expire()

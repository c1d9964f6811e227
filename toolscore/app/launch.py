"""A gateway on a port of its own, from binding the port to answering the last call."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from toolscore.app.heap import HeapCleaner
from toolscore.app.http_server import HttpServer, bind, url_of
from toolscore.app.live_runtime import open_live_runtime
from toolscore.app.previews import serve_previews
from toolscore.app.runtime import Runtime
from toolscore.app.web_app import end_waiting_requests, open_web_app
from toolscore.client.discovery import announced, running_gateways
from toolscore.common.environment import DATABASE_URL
from toolscore.common.tasks import first_of
from toolscore.common.threads import SharedThreadPool
from toolscore.manifest.sources import Sources
from toolscore.protocol.server.reply import App
from toolscore.store.home import Home
from toolscore.web.asgi import GatewayApp
from toolscore.web.host_check import HostOriginCheck

if TYPE_CHECKING:
    from toolscore.app.replica import ReplicaServer

DRAIN_NOTICE_SECONDS = 2.0  # for a load balancer and the other replicas to see that this one is stopping
STORE_THREADS = 18  # Each may hold a connection to the database.
SWITCH_SECONDS = 0.001  # the longest that the event loop waits for another thread's Python code
FIRST_CLIENT_SECONDS = 30.0
NEXT_CLIENT_SECONDS = 1.0  # desktop programs often close a server and open it again at once


@dataclass(frozen=True)
class LaunchOptions:
    """The flags of `toolscore launch` that say how the gateway listens and how it stops."""

    host: str
    port: int
    require_key: bool = True
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    # It was started for desktop clients, and stops when the last of them leaves. Their environment is not the
    # user's shell, so a missing variable disables only the server that names it.
    for_stdio: bool = False
    drain: float = 10.0  # seconds that running calls get after the signal to stop
    drain_notice: float | None = None  # seconds before that, in which it is not ready but still takes requests
    replica_address: str | None = None
    stdio_command: tuple[str, ...] = ()  # what a desktop client runs, before the arguments that name the manifest
    announced_flags: Mapping[str, object] = field(default_factory=dict)  # for `launch --stdio` to compare with its own


@dataclass(frozen=True)
class RunningServer:
    """A gateway that is listening at `url`."""

    runtime: Runtime
    app: GatewayApp
    url: str
    stopping: asyncio.Event

    async def until_stopped(self, *, with_last_client: bool) -> None:
        if with_last_client:
            await first_of(self.stopping.wait(), self._until_no_stdio_client())
        else:
            await self.stopping.wait()

    async def _until_no_stdio_client(self) -> None:
        changed, timeout = self.app.stdio_clients_changed, FIRST_CLIENT_SECONDS
        with contextlib.suppress(TimeoutError):
            while True:
                await asyncio.wait_for(changed.wait(), None if self.app.stdio_clients else timeout)
                changed.clear()
                timeout = NEXT_CLIENT_SECONDS


@contextlib.asynccontextmanager
async def listen(sources: Sources, home: Home, options: LaunchOptions) -> AsyncIterator[RunningServer]:
    """The first signal to stop lets the running calls finish, and a second one does not wait for them."""
    stopping, stop_at_once = asyncio.Event(), asyncio.Event()
    on_signal(lambda: stop_at_once.set() if stopping.is_set() else stopping.set())
    sys.setswitchinterval(SWITCH_SECONDS)
    asyncio.get_running_loop().set_default_executor(SharedThreadPool("store", STORE_THREADS, STORE_THREADS // 3))
    host_check = HostOriginCheck(options.host, options.allowed_hosts, options.allowed_origins)
    replica_id = os.urandom(8).hex() if os.environ.get(DATABASE_URL) else None
    async with contextlib.AsyncExitStack() as stack:
        listening = stack.enter_context(bind(options.host, options.port, lambda: _port_user(home, options.port)))
        runtime = await stack.enter_async_context(
            open_live_runtime(sources, home, allow_missing_variables=options.for_stdio, replica=replica_id)
        )
        runtime.sandboxes.note_gateway_port(listening.getsockname()[1])
        replica = None
        if replica_id:
            from toolscore.app.replica import open_replica

            replica = await stack.enter_async_context(
                open_replica(runtime, replica_id, options.host, options.replica_address)
            )
        app = await stack.enter_async_context(
            open_web_app(
                runtime,
                host_check,
                require_key=options.require_key,
                members=replica.members if replica else None,
                stdio_command=options.stdio_command,
            )
        )
        previews = await stack.enter_async_context(serve_previews(runtime, app, listening))
        if replica:
            await stack.enter_async_context(replica.serve(app, previews))
        url = runtime.credentials.own_url = url_of(listening)
        http_server = HttpServer(previews.in_front_of(_with_cors(app, host_check)), listening)
        _tune_memory(runtime)
        try:
            keys = runtime.keys
            with announced(home, url, keys.local_key, keys.local_admin_token, options.announced_flags) as announce:
                announce(runtime.sources)
                runtime.source_listeners.append(announce)
                yield RunningServer(runtime, app, url, stopping)
        finally:
            stopping.set()
            await first_of(_drain(runtime, app, http_server, replica, options), stop_at_once.wait())
            end_waiting_requests(runtime, app)
            await runtime.stop_servers()  # this fails the calls that are left, so that they get an answer
            await http_server.close()


async def _drain(
    runtime: Runtime,
    app: GatewayApp,
    http_server: HttpServer,
    replica: "ReplicaServer | None",
    options: LaunchOptions,
) -> None:
    """First report "not ready", then refuse new connections, and then wait for the running calls."""
    app.report_not_ready()
    http_server.stop_keeping_connections()
    notice = options.drain_notice
    if notice is None:
        notice = DRAIN_NOTICE_SECONDS if replica and replica.members.peers else 0
    if replica:
        await asyncio.gather(asyncio.sleep(notice), replica.give_notice())
    else:
        await asyncio.sleep(notice)
    # A suspended call waits for its client's answer, which can still arrive through another replica.
    end_waiting_requests(runtime, app, keep_suspended_calls=replica is not None)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(options.drain):
            await http_server.drain(until_quiet=notice > 0)
            await runtime.task_runner.drain()
            if replica:
                await replica.drain()


def _tune_memory(runtime: Runtime) -> None:
    gc.freeze()  # what start-up made lives for good, so collections need not visit it
    cleaner = HeapCleaner(is_busy=lambda: runtime.recorder.state["unsaved"] > 0)
    runtime.recorder.listeners.append(cleaner.note_work)


def _with_cors(app: App, host_check: HostOriginCheck) -> App:
    if not host_check.origins:
        return app
    from starlette.middleware.cors import CORSMiddleware

    return CORSMiddleware(
        app,
        sorted(host_check.origins),
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["mcp-session-id", "www-authenticate", "retry-after"],
    )


def on_signal(handle: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)  # Ctrl-Break
    for number in numbers:
        try:
            loop.add_signal_handler(number, handle)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(handle))


def _port_user(home: Home, port: int) -> str:
    ours = [each for each in running_gateways(home) if each.url.endswith(f":{port}")]
    return f" by your own gateway, launched in {ours[0].cwd}" if ours else ""

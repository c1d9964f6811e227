"""The gateway on a port of its own, from binding it to the last call."""

import asyncio
import contextlib
import gc
import os
import signal
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toolscore.app.heap import HeapTrimmer
from toolscore.app.port import Port, bind, url_of
from toolscore.app.running import announced, running_gateways
from toolscore.app.service import Service, open_service
from toolscore.kit.environment import DATABASE_URL
from toolscore.kit.tasks import first_of
from toolscore.manifest.sources import Sources
from toolscore.protocol.serving.reply import App
from toolscore.store.home import Home
from toolscore.web.connections import allow_many_files
from toolscore.web.guard import Guard

if TYPE_CHECKING:
    from toolscore.app.replica import Membership

NOTICE_SECONDS = 2.0  # for a balancer and the other replicas to see that this one is stopping
FIRST_CLIENT_SECONDS = 30.0
NEXT_CLIENT_SECONDS = 1.0  # desktop programs often close a server and open it again at once


@dataclass(frozen=True)
class Binding:
    host: str
    port: int
    auth: bool = True
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    # Started for desktop clients: it ends with the last of them, and since their environment is not the
    # user's shell, a variable that it lacks costs only the server that names it.
    for_stdio: bool = False
    drain: float = 10.0  # seconds for running calls, after the signal to stop
    notice: float | None = None
    replica_address: str | None = None


@dataclass
class Listener:
    service: Service
    url: str
    stopping: asyncio.Event

    async def until_stopped(self, *, with_last_client: bool) -> None:
        await first_of(self.stopping.wait(), *([self._until_deserted()] if with_last_client else []))

    async def _until_deserted(self) -> None:
        front, changed, patience = self.service.front, asyncio.Event(), FIRST_CLIENT_SECONDS
        front.on_attachment = changed.set
        with contextlib.suppress(TimeoutError):
            while True:
                await asyncio.wait_for(changed.wait(), None if front.attached else patience)
                changed.clear()
                patience = NEXT_CLIENT_SECONDS


@contextlib.asynccontextmanager
async def listen(sources: Sources, home: Home, binding: Binding) -> AsyncIterator[Listener]:
    stopping, impatient = asyncio.Event(), asyncio.Event()
    _on_signal(lambda: (impatient if stopping.is_set() else stopping).set())
    allow_many_files()
    guard = Guard(binding.host, binding.allowed_hosts, binding.allowed_origins)
    replica = os.urandom(8).hex() if os.environ.get(DATABASE_URL) else None
    async with contextlib.AsyncExitStack() as stack:
        listening = stack.enter_context(bind(binding.host, binding.port, lambda: _holder(home, binding.port)))
        service = await stack.enter_async_context(
            open_service(sources, home, guard, auth=binding.auth, lenient=binding.for_stdio, replica=replica)
        )
        url, keys, membership = url_of(listening), service.keys, None
        service.core.hub.workspaces.provider.note_gateway_port(listening.getsockname()[1])
        if replica:
            from toolscore.app.replica import as_replica

            membership = await stack.enter_async_context(
                as_replica(service, replica, binding.host, binding.replica_address)
            )
        port = Port(_with_cors(service.front, guard), listening)
        gc.freeze()  # what start-up made lives for good, so collections need not visit it
        gc.set_threshold(10_000)  # records that wait for their batch would set off a collection every few calls
        service.core.hub.recorder.listeners.append(HeapTrimmer().note_work)
        try:
            with announced(home, url, keys.local_key, keys.local_admin_token) as announce:
                announce(service.core.sources)
                service.core.on_new_sources = announce
                yield Listener(service, url, stopping)
        finally:
            stopping.set()
            await first_of(_drain(service, port, membership, binding), impatient.wait())
            service.end_waiting()
            await service.core.hub.fleet.close()  # the calls that are left get their answer from this
            await port.close()


async def _drain(service: Service, port: Port, membership: "Membership | None", binding: Binding) -> None:
    """Not ready; then no new connections; then the running calls."""
    service.front.is_stopping = True
    port.stop_keeping_connections()
    usual_notice = NOTICE_SECONDS if membership and membership.router.members.peers else 0
    notice = usual_notice if binding.notice is None else binding.notice
    await asyncio.gather(asyncio.sleep(notice), *([membership.give_notice()] if membership else []))
    service.end_waiting(keeps_parked=membership is not None)  # their answers can come by way of another replica
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(binding.drain):
            await port.drain()
            if membership:
                await membership.drain()


def _with_cors(app: App, guard: Guard) -> App:
    if not guard.origins:
        return app
    from starlette.middleware.cors import CORSMiddleware

    return CORSMiddleware(
        app,
        sorted(guard.origins),
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["mcp-session-id"],
    )


def _on_signal(handle: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):  # as under nohup
            try:
                loop.add_signal_handler(number, handle)
            except NotImplementedError:  # Windows
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(handle))


def _holder(home: Home, port: int) -> str:
    ours = [each for each in running_gateways(home) if each.url.endswith(f":{port}")]
    return f" by your own gateway, launched in {ours[0].cwd}" if ours else ""

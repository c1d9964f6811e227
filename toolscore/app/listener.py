"""The gateway on a port of its own, from binding it to the last call."""

import asyncio
import contextlib
import errno
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass

import uvicorn

from toolscore.app.running import announced
from toolscore.app.service import Service, open_service
from toolscore.kit.errors import Failure, UsageError
from toolscore.kit.tasks import first_of
from toolscore.manifest.sources import Sources
from toolscore.store.home import Home
from toolscore.web.connections import LimitedConnection, allow_many_files
from toolscore.web.front import App
from toolscore.web.guard import Guard

DRAIN_SECONDS = 10.0  # for running calls, after the signal to stop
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


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Failure(
                f"Port {port} is in use. Choose another with --port {port % 65535 + 1}, or any free one with --port 0."
            ) from None
        if error.errno == errno.EACCES:
            raise Failure(f"Only root may use port {port}. Choose one above 1023 with --port.") from None
        raise UsageError(
            f"Cannot listen on {host} ({error.strerror}). Give --host an address of this machine."
        ) from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # ours, so that the servers are stopped after the last call and not instead of it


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
    with bind(binding.host, binding.port) as listening:
        async with open_service(sources, home, guard, auth=binding.auth, lenient=binding.for_stdio) as service:
            url, keys = url_of(listening), service.keys
            service.core.hub.workspaces.provider.note_gateway_port(listening.getsockname()[1])
            server = _Uvicorn(_configuration(_with_cors(service.front, guard)))
            serving = asyncio.create_task(server.serve([listening]))
            gc.freeze()  # what start-up made lives for good, so collections need not visit it
            gc.set_threshold(700)
            try:
                with announced(home, url, keys.local_key, keys.local_admin_token) as announce:
                    announce(service.core.sources)
                    service.core.on_new_sources = announce
                    yield Listener(service, url, stopping)
            finally:
                stopping.set()
                service.end_waiting()
                server.should_exit = True
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(first_of(asyncio.wait([serving]), impatient.wait()), DRAIN_SECONDS)
                await service.core.hub.fleet.close()  # the calls that are left get their answer from this
                await asyncio.wait([serving], timeout=1)
                server.force_exit = True
                await serving


def _configuration(app: App) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        http=LimitedConnection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients' own, so that they close first and lose no request
    )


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

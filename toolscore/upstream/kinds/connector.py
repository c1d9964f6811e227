"""From a manifest entry to an open connection, whatever the kind of server."""

import asyncio
from dataclasses import dataclass
from functools import partial

from toolscore.common import environment
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.placement import EMPTY_FOLDER
from toolscore.process.base import Program
from toolscore.process.reaper import Reaper
from toolscore.protocol.calls import Caller
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.negotiation import WrongEra
from toolscore.protocol.client.server_messages import ConnectionObserver
from toolscore.protocol.client.transport import Rejected, ServerFault, Transport
from toolscore.protocol.eras import Era
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.store import Store
from toolscore.upstream.errors import CannotStart, StartTimedOut
from toolscore.upstream.launchers import process
from toolscore.upstream.launchers.process import Launcher
from toolscore.upstream.launchers.programs import find_program
from toolscore.upstream.log import ServerLog, StderrCapture
from toolscore.upstream.transports.stdio import StdioTransport


@dataclass(frozen=True)
class ConnectOptions:
    """What a connection is opened for."""

    observer: ConnectionObserver
    era: Era | None = None  # only this one will do
    resident: Caller | None = None  # the connection is this caller's alone


class Connector:
    def __init__(
        self, entry: ServerEntry, store: Store, reaper: Reaper, workspaces: Workspaces, log: ServerLog
    ) -> None:
        self.entry = entry
        self.era: Era | None = None  # the newest that the server is known to speak
        self._store = store
        self._reaper = reaper
        self._workspaces = workspaces
        self._log = log
        self._probe_hung = False

    async def connect(self, options: ConnectOptions) -> Client:
        if self.entry.unresolved:
            raise CannotStart("cannot start: " + " ".join(reason for _, reason in self.entry.unresolved))
        settings = self.entry.settings
        pinned = options.era or (None if settings.protocol == "auto" else Era(settings.protocol))
        if settings.url:
            client = await self._connect_remote(settings.url, options, pinned)
        elif settings.openapi:
            from toolscore.upstream.kinds.openapi.transport import OpenApiTransport

            client = await self._open(OpenApiTransport(self.entry), options, Era.STATELESS)
        elif self.entry.is_first_party:
            client = await self._open(self._stdio(await self._starter(options)), options, Era.STATELESS)
        else:
            client = await self._connect_command(await self._starter(options), options, pinned)
        if options.era is None:
            self.era = client.era
        return client

    async def _starter(self, options: ConnectOptions) -> Launcher:
        entry, settings = self.entry, self.entry.settings
        owner = options.resident.owner if options.resident else ""
        if settings.image:
            from toolscore.upstream.launchers.container import as_container

            return await as_container(entry, owner, self._workspaces, self._reaper)
        if settings.builtin and not owner:
            return process.builtin_on_host(entry, self._store.home.path, self._reaper)
        if settings.sandbox:
            return process.in_sandbox(entry, owner, self._workspaces, options.era)
        if settings.python or settings.pypi:
            from toolscore.upstream.launchers.python_environment import PythonSetup

            program = await PythonSetup(entry, self._store.home, self._reaper, self._log).program()
        else:
            self._store.home.folder(EMPTY_FOLDER)
            variables = environment.for_command(settings.env)
            program = Program([find_program(settings.command or "", variables), *settings.args], entry.cwd, variables)
        return process.on_host(program, self._reaper)

    async def _connect_command(self, launcher: Launcher, options: ConnectOptions, pinned: Era | None) -> Client:
        if pinned or self.era:
            return await self._open(self._stdio(launcher), options, pinned)
        # Some older servers exit, or hang, at a request that comes before the handshake.
        if not self._probe_hung:
            try:
                return await self._open(self._stdio(launcher), options, None)
            except StartTimedOut:
                self._probe_hung = True
                raise
            except (CannotStart, WrongEra):
                raise
            except ServerFault:
                self._log.note("it exited before naming its protocol version; trying the handshake first")
        self._probe_hung = False
        return await self._open(self._stdio(launcher), options, None, first=Era.HANDSHAKE)

    async def _connect_remote(self, url: str, options: ConnectOptions, pinned: Era | None) -> Client:
        from toolscore.upstream.transports.http import HttpEndpoint
        from toolscore.upstream.transports.login import login_for
        from toolscore.upstream.transports.sse import SseTransport
        from toolscore.upstream.transports.streamable import StreamableTransport

        settings, refusal = self.entry.settings, None
        # An agent's own gets neither the user's login for that address, nor further than a sandbox would.
        login = None if self.entry.addition else await login_for(self.entry, self._store)
        http = partial(
            HttpEndpoint,
            url,
            settings.headers,
            login,
            self._workspaces.sandboxes.rules if self.entry.addition else None,
        )
        if settings.type != "sse":
            try:
                return await self._open(StreamableTransport(http()), options, pinned)
            except WrongEra as error:
                if settings.type or options.era:
                    raise
                refusal = error
        try:
            return await self._open(SseTransport(http()), options, Era.HANDSHAKE)
        except Rejected as error:
            raise refusal or error from None

    def _stdio(self, launcher: Launcher) -> StdioTransport:
        return StdioTransport(launcher, StderrCapture(self._log, self.entry.redact))

    async def _open(
        self, transport: Transport, options: ConnectOptions, pinned: Era | None, first: Era | None = None
    ) -> Client:
        client, seconds = Client(transport, options.observer, options.resident), self.entry.settings.start_timeout
        if self.entry.in_workspace and self._workspaces.sandboxes.workspaces_are_remote:
            client.channel.share_server()
        if self.entry.kind in ("python", "pypi") and self.entry.settings.sandbox:
            from toolscore.upstream.launchers.python_environment import INSTALL_SECONDS, declared_dependencies

            seconds += INSTALL_SECONDS if declared_dependencies(self.entry) else 0
        try:
            async with asyncio.timeout(seconds):
                await client.open(first=pinned or first or self.era or Era.STATELESS, only=pinned is not None)
        except BaseException as error:
            await client.close()
            local = transport if isinstance(transport, StdioTransport) else None
            if local and local.load_failure and self.entry.kind in ("python", "pypi"):
                raise CannotStart(f"cannot load: {local.load_failure}") from None
            if isinstance(error, TimeoutError):
                words = local.output.last_lines() if local else ""
                raise StartTimedOut(
                    f'did not answer within {seconds:g} s of starting. If it is just slow, raise "startTimeout".'
                    + (f" The last of its stderr:\n{words}" if words else "")
                ) from None
            raise
        return client

"""One server of the manifest, as the rest of the gateway uses it."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.manifest.entry import ServerEntry
from toolscore.process.reaper import Reaper
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.lists import read_list
from toolscore.protocol.client.transport import NotSent, ServerFault, TimedOut
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject, Result, field
from toolscore.sandbox.workspaces.manager import WorkspaceLimitReached, Workspaces
from toolscore.store.store import Store
from toolscore.upstream.definitions.pins import WITHHELD_REASON
from toolscore.upstream.definitions.reader import DefinitionsCache
from toolscore.upstream.errors import CannotStart, RefusedByGateway, ToolWithheld
from toolscore.upstream.kinds.connector import ConnectOptions, Connector
from toolscore.upstream.launchers.process import runs_code
from toolscore.upstream.log import ServerLog, log_path
from toolscore.upstream.supervision.health import is_stuck
from toolscore.upstream.supervision.instance import Instance
from toolscore.upstream.supervision.live_listing import LiveListing
from toolscore.upstream.supervision.observer import InstanceObserver
from toolscore.upstream.supervision.pool import InstancePool
from toolscore.upstream.supervision.subscriptions import Subscription, SubscriptionTable
from toolscore.upstream.traits import ToolTraits

logger = logging.getLogger("toolscore")


class ServerEvents(Protocol):
    def definitions_changed(self, server: "Server", announced: set[str]) -> None: ...

    def logged(self, server: "Server", params: JsonObject, owner: str) -> None: ...


@dataclass(frozen=True)
class Facilities:
    """What all of a gateway's servers share."""

    store: Store
    reaper: Reaper
    workspaces: Workspaces
    cache: DefinitionsCache
    logs: Path
    events: ServerEvents


class Server:
    is_in_process = False  # part of the gateway, with no process or connection
    fixed_names: Mapping[str, str] = {}  # exposed names that are not ours to choose
    tool_traits: Mapping[str, ToolTraits] = {}  # by the tools' own names

    def __init__(self, entry: ServerEntry, facilities: Facilities) -> None:
        self.name = entry.name
        self.label = entry.label
        self.is_remote = entry.kind in ("url", "openapi")
        self.in_workspace = entry.in_workspace
        self.facilities = facilities
        self.log = ServerLog(log_path(facilities.logs, entry.name), entry.redact)
        self.background = Background()
        self.connector = Connector(entry, facilities.store, facilities.reaper, facilities.workspaces, self.log)
        self.pool = InstancePool(self, self.connector)
        self.subscriptions = SubscriptionTable()
        self.listing = LiveListing(
            self.connector,
            facilities.cache,
            self.background,
            lambda announced: facilities.events.definitions_changed(self, announced),
        )
        self.discovery: asyncio.Task[None] | None = None
        self.discovery_began = 0.0
        self.predecessor: asyncio.Task[None] | None = None  # being stopped; it may hold a port that we need
        self.retired = False
        self._checking: set[Client] = set()

    @property
    def entry(self) -> ServerEntry:
        return self.connector.entry

    @property
    def idle_timeout(self) -> float:
        settings = self.entry.settings
        return 0 if self.in_workspace and "idle_timeout" not in settings.model_fields_set else settings.idle_timeout

    @property
    def is_changing(self) -> bool:
        """Whether what it offers is being read at this moment."""
        return self.listing.refreshed is not None or self.is_discovering

    @property
    def is_discovering(self) -> bool:
        return self.discovery is not None and not self.discovery.done()

    @property
    def has_calls(self) -> bool:
        return sum(instance.holds for instance in self.pool) > self.is_discovering  # which is one hold

    @property
    def fault(self) -> ServerFault | None:
        return next((instance.error for instance in self.pool if instance.error), None)

    def discover(self) -> asyncio.Task[None]:
        """Start it, to learn what it offers."""

        async def start() -> None:
            with suppress(ServerFault):  # it shows in the status
                instance = await self.pool.acquire(Caller())
                instance.release()
                if self.entry.settings.scope == "workspace" and not instance.holds:
                    self.background.spawn(instance.stop())

        if self.discovery is None or not self.is_discovering:
            self.discovery, self.discovery_began = self.background.spawn(start()), time.monotonic()
        return self.discovery

    async def request(self, request: Request, timeout: float | None = None, param_headers: ParamHeaders = ()) -> Result:
        timeout = timeout or self.entry.settings.timeout
        if not self.in_workspace:
            return await self._send(request, timeout, param_headers)
        assert request.caller.owner  # the process that has none is for lists alone, and may be on the host
        try:
            needs_sandbox = runs_code(self.entry) and not self.entry.settings.image
            async with self.facilities.workspaces.use(
                request.caller.owner, timeout, runs_code=needs_sandbox
            ) as sandbox:
                result = await self._send(request, timeout, param_headers)
                if sandbox.notice and isinstance(content := field(result, "content"), list):
                    result["content"] = [*content, {"type": "text", "text": sandbox.take_notice()}]
                return result
        except Failure as error:
            raise (RefusedByGateway if isinstance(error, WorkspaceLimitReached) else CannotStart)(
                f"cannot run. {error}"
            ) from None

    async def _send(
        self, request: Request, timeout: float, param_headers: ParamHeaders, *, resend: bool = True
    ) -> Result:
        try:
            instance, client = await self._acquire(request.caller)
        except ServerFault as fault:
            fault.was_sent = False
            raise
        instance.used = True
        try:
            # Starting it for this very call may have shown that the tool is no longer what the caller was told.
            if (
                self.listing.pinned
                and request.method == "tools/call"
                and request.params["name"] in self.listing.changes
            ):
                raise ToolWithheld(f"has changed this tool, so it is withheld: {WITHHELD_REASON}.")
            return await client.request(request, timeout, param_headers)
        except NotSent:
            if not resend:
                raise
        except TimedOut:
            self.background.spawn(self._check_health(instance, client))
            raise
        finally:
            instance.release()
        return await self._send(request, timeout, param_headers, resend=False)

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        instance, client = await self._acquire(caller)
        try:
            asker = caller if instance.owner else None  # a list is no call whose log lines need an owner
            return await read_list(client, "resources/list", self.entry.settings.timeout, asker)
        finally:
            instance.release()

    async def subscribe(self, subscription: Subscription) -> None:
        instance, client = await self._acquire(subscription.caller)
        try:
            if not subscription.released:
                await self.subscriptions.add(subscription, instance, client)
        finally:
            instance.release()

    def recheck(self, older_than: float) -> asyncio.Task[None] | None:
        client = next((instance.client for instance in self.pool if instance.client), None)
        if client is None or self.entry.is_first_party or self.entry.settings.openapi or self.in_workspace:
            return None
        # A remote server may promise list changes and have no stream to send them on, or be redeployed.
        announces = client.description.capabilities.get("tools", {}).get("listChanged") and not self.is_remote
        return None if announces else self.listing.recheck(client, older_than)

    def roots_changed(self, owner: str) -> None:
        for instance in self.pool:
            if instance.owner == owner and instance.client:
                instance.client.roots_changed()

    async def restart(self) -> None:
        self.report("is being restarted by hand")
        if self.discovery:
            self.discovery.cancel()
            await asyncio.wait([self.discovery])
        for instance in self.pool:
            await instance.stop()
            instance.reset_backoff()
        await asyncio.wait([self.discover()])

    async def stop(self, *, drain: bool = False) -> None:
        self.retired = True
        if self.discovery:
            self.discovery.cancel()
            await asyncio.wait([self.discovery])
        await asyncio.gather(*(each.drain() if drain else each.stop() for each in self.pool))
        await self.background.close()

    async def open(self, instance: Instance) -> Client:
        if self.predecessor:
            await asyncio.wait([self.predecessor])
        observer = InstanceObserver(self, instance)
        client = observer.client = await self.connector.connect(
            ConnectOptions(observer, instance.era, instance.resident)
        )
        try:
            if self.is_trusted(instance):
                await client.changes.watch_lists()
                await self.listing.read(client)
            await self.subscriptions.renew(instance, client)
            await client.wait_for_roots()
        except BaseException:
            await client.close()
            raise
        self.report(f"started, speaking the {client.era} era")
        for problem in self.listing.problems:
            self.report(f"has a problem: {problem}", warn=True)
        return client

    def is_trusted(self, instance: Instance) -> bool:
        """An agent can tamper with the processes in its workspace, so their lists must not reach other agents."""
        return not (self.in_workspace and instance.owner)

    def report(self, text: str, *, warn: bool = False) -> None:
        self.log.note(text)
        if warn:
            logger.warning("%s %s", self.name, self.entry.redact(text))

    async def _acquire(self, caller: Caller) -> tuple[Instance, Client]:
        for _ in range(3):
            if self.retired:
                raise RefusedByGateway("was just changed or removed in the manifest. Call again.")
            instance = await self.pool.acquire(caller)
            if instance.client:
                return instance, instance.client
            instance.release()  # it ended between its start and our turn
        raise instance.error or ServerFault("keeps stopping.")

    async def _check_health(self, instance: Instance, client: Client) -> None:
        if self.is_remote or client in self._checking:
            return
        self._checking.add(client)
        try:
            if await is_stuck(client):
                self.report("is stuck in a call that timed out; new calls go to a new process", warn=True)
                instance.replace(client)
        finally:
            self._checking.discard(client)

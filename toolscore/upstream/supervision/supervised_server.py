"""A server that the gateway starts or connects to, and keeps running."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.manifest.entry import ServerEntry
from toolscore.protocol import eras, extensions
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.lists import read_list
from toolscore.protocol.client.tasks import call_as_task, has_tasks
from toolscore.protocol.client.transport import NotSent, ServerFault, TimedOut
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject, Result, RpcError, encode_notification, field
from toolscore.sandbox.disk.cap import DiskFull
from toolscore.sandbox.workspaces.manager import WorkspaceLimitReached, Workspaces
from toolscore.upstream.definitions.cache import DefinitionsCache
from toolscore.upstream.definitions.pins import WITHHELD_REASON
from toolscore.upstream.errors import CannotStart, RefusedByGateway, ToolWithheld
from toolscore.upstream.kinds.connector import ConnectOptions, Connector
from toolscore.upstream.log import ServerLog
from toolscore.upstream.server import Server, ServerEvents, ServerState, ServerStatus, Subscription
from toolscore.upstream.supervision.health import is_stuck
from toolscore.upstream.supervision.instance import Instance
from toolscore.upstream.supervision.live_listing import LiveListing
from toolscore.upstream.supervision.observer import InstanceObserver
from toolscore.upstream.supervision.pool import InstancePool
from toolscore.upstream.supervision.subscriptions import SubscriptionTable
from toolscore.upstream.transports.stdio import StdioTransport

_MAX_ACQUIRE_ATTEMPTS = 3


def workspace_fault(error: Failure) -> ServerFault:
    """The fault of a call whose workspace could not be started."""
    kind = RefusedByGateway if isinstance(error, WorkspaceLimitReached | DiskFull) else CannotStart
    return kind(f"cannot run. {error}")


def _gateway_may_follow_task(request: Request) -> bool:
    """A stateless client that chose this server gets the server's refusal, and can declare tasks itself."""
    can_declare = request.on_own_route and request.caller.era is Era.STATELESS
    return request.method == "tools/call" and not (request.as_task or can_declare)


class SupervisedServer(Server):
    """Sends each request to one of the server's instances, which its pool starts on demand through its connector."""

    listing: LiveListing
    listing_type = LiveListing

    def __init__(
        self,
        connector: Connector[Any],
        workspaces: Workspaces,
        log: ServerLog,
        cache: DefinitionsCache | None,
        events: ServerEvents,
    ) -> None:
        self._background = Background()
        listing = self.listing_type(connector, cache, self._background, partial(events.definitions_changed, self))
        super().__init__(connector.entry, listing, log)
        self.is_remote = connector.entry.settings.is_remote
        self.discovery: asyncio.Task[None] | None = None
        self.discovery_began = 0.0
        self._connector = connector
        self._workspaces = workspaces
        self._events = events
        self._pool = InstancePool(self, connector)
        self._subscriptions = SubscriptionTable()
        self._predecessor: asyncio.Task[None] | None = None
        self._checking: set[Client] = set()

    @property
    def idle_timeout(self) -> float:
        settings = self.entry.settings
        if self.in_workspace and "idle_timeout" not in settings.model_fields_set:
            return 0  # it stops when its workspace does
        return settings.idle_timeout

    @property
    def is_changing(self) -> bool:
        listing = self.listing
        return listing.refreshed is not None or listing.catalog_build is not None or self.is_discovering

    @property
    def is_discovering(self) -> bool:
        return self.discovery is not None and not self.discovery.done()

    @property
    def has_calls(self) -> bool:
        discovery_holds = 1 if self.is_discovering else 0
        return sum(instance.holds for instance in self._pool) > discovery_holds

    @property
    def is_active(self) -> bool:
        """Whether any instance is running or starting."""
        return any(instance.is_active for instance in self._pool)

    @property
    def checks_param_headers(self) -> bool:
        return self._connector.checks_param_headers

    @property
    def fault(self) -> ServerFault | None:
        return next((instance.error for instance in self._pool if instance.error), None)

    def status(self) -> ServerStatus:
        clients = [instance.client for instance in self._pool if instance.client]
        states = {instance.state for instance in self._pool}
        states.add(ServerState.STARTING if self.is_changing and not clients else ServerState.IDLE)
        transports = [client.channel.transport for client in clients]
        return ServerStatus(
            state=next(state for state in ServerState if state in states),
            eras=tuple(sorted({client.era for client in clients})),
            pids=tuple(each.child.pid for each in transports if isinstance(each, StdioTransport) and each.child.pid),
            restarts=sum(instance.restart_count for instance in self._pool),
        )

    def update_entry(self, entry: ServerEntry) -> None:
        super().update_entry(entry)
        self._connector.update_entry(entry)
        for instance in self._pool:
            instance.schedule_idle_check()

    def take_over_from(self, old: "SupervisedServer", stopping: asyncio.Task[None]) -> None:
        """Continue for the server that this one replaces, which `stopping` is about to stop."""
        if not old.has_calls:
            self._predecessor = stopping  # the old process may hold a port that the new one needs
        for subscription in old._subscriptions:
            self._background.spawn(self._resubscribe(subscription))

    def retry_if_failed(self) -> None:
        failed = [each for each in self._pool if each.state in (ServerState.FAILED, ServerState.NEEDS_LOGIN)]
        for instance in failed:
            instance.reset_backoff()
        if failed:
            self.discover()

    def discover(self) -> asyncio.Task[None]:
        async def start() -> None:
            with suppress(ServerFault):  # it shows in the status
                instance = await self._hold(Caller())
                instance.release()
                if self._stops_after_discovery and not instance.holds:
                    self._background.spawn(instance.stop())

        if self.discovery is None or not self.is_discovering:
            self.discovery = self._background.spawn(start())
            self.discovery_began = time.monotonic()
        return self.discovery

    @property
    def _stops_after_discovery(self) -> bool:
        """Whether the instance that is started to read the lists can serve no caller."""
        return self.entry.settings.scope == "workspace"

    async def request(self, request: Request, timeout: float | None = None, param_headers: ParamHeaders = ()) -> Result:
        timeout = timeout or self.entry.settings.timeout
        if not self.in_workspace:
            return await self._send(request, timeout, param_headers)
        assert request.caller.owner  # the instance with no owner is only for lists, and may be on the host
        try:
            runs_code = self._connector.runs_code_in_workspace
            async with self._workspaces.use(request.caller.owner, timeout, runs_code=runs_code) as sandbox:
                if sandbox.disk_cap:
                    await sandbox.disk_cap.before_call(runs_code=runs_code)
                began = time.monotonic()
                result = await self._send(request, timeout, param_headers)
                notices = await sandbox.notices(time.monotonic() - began)
                if notices and isinstance(content := field(result, "content"), list):
                    result["content"] = [*content, *({"type": "text", "text": each} for each in notices)]
                return result
        except Failure as error:
            raise workspace_fault(error) from None

    async def _send(
        self, request: Request, timeout: float, param_headers: ParamHeaders, *, resend: bool = True
    ) -> Result:
        try:
            instance, client = await self._acquire(request.caller, stateless=self._needs_stateless_era(request))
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
            if request.as_task and has_tasks(client):
                reconnect = partial(self._reconnect, instance) if self.is_remote else None
                return await call_as_task(client, request, timeout, param_headers, reconnect)
            return await client.request(request, timeout, param_headers)
        except NotSent:
            if not resend:
                raise
        except RpcError as error:
            if not (extensions.demands_tasks(error) and _gateway_may_follow_task(request)):
                raise
            request = replace(request, as_task=True)
        except TimedOut:
            self._background.spawn(self._check_health(instance, client))
            raise
        finally:
            instance.release()
        return await self._send(request, timeout, param_headers, resend=False)

    def _needs_stateless_era(self, request: Request) -> bool:
        """Extensions belong to that era, so a server that speaks both may not have them in the other."""
        is_extension = request.as_task or not eras.is_standard(request.method)
        definitions = self.listing.definitions
        if not (is_extension and definitions and (declared := definitions.capabilities.get("extensions"))):
            return False
        return extensions.TASKS in declared if request.as_task else True

    async def _reconnect(self, instance: Instance) -> Client | None:
        if instance.client is None and not self.retired:
            await instance.connect()
        return instance.client

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        instance, client = await self._acquire(caller)
        try:
            own_caller = caller if instance.owner else None  # a shared instance's list belongs to no caller
            return await read_list(client, "resources/list", self.entry.settings.timeout, own_caller)
        finally:
            instance.release()

    async def subscribe(self, subscription: Subscription) -> None:
        instance, client = await self._acquire(subscription.caller)
        try:
            if not subscription.released:
                await self._subscriptions.add(subscription, instance, client)
        finally:
            instance.release()

    def recheck(self, older_than: float) -> asyncio.Task[None] | None:
        """Read the lists again if they are older than this, unless the server would have announced a change."""
        client = next((instance.client for instance in self._pool if instance.client), None)
        if client is None or self._connector.is_served_by_toolscore or self.in_workspace:
            return None
        # A remote server may promise list changes and have no stream to send them on, or be redeployed.
        announces = client.description.capabilities.get("tools", {}).get("listChanged") and not self.is_remote
        return None if announces else self.listing.recheck(client, older_than)

    def roots_changed(self, owner: str) -> None:
        for instance in self._pool:
            if instance.owner == owner and instance.client:
                instance.client.roots_changed()

    def notify(self, owner: str, method: str, params: JsonObject) -> None:
        for instance in self._pool:
            if instance.client and (instance.owner == owner or self.entry.settings.scope != "workspace"):
                instance.client.channel.post(encode_notification(method, params))

    async def read_lists_again(self) -> None:
        client = next((each.client for each in self._pool if each.client and each.era is None), None)
        if client and not self.in_workspace and (reading := self.listing.recheck(client, older_than=0)):
            await asyncio.wait([reading])

    async def restart(self, while_stopped: Callable[[], Awaitable[None]] | None = None) -> None:
        await super().restart()
        await self.stop_instances()
        if while_stopped:
            await while_stopped()
        await asyncio.wait([self.discover()])

    async def stop_instances(self) -> None:
        await self._cancel_discovery()
        for instance in self._pool:
            await instance.stop()
            instance.reset_backoff()

    async def stop(self, *, drain: bool = False) -> None:
        await super().stop()
        await self._cancel_discovery()
        await asyncio.gather(*(each.drain() if drain else each.stop() for each in self._pool))
        await self._background.close()

    async def open(self, instance: Instance) -> Client:
        """Open the connection of one of the pool's instances."""
        if self._predecessor:
            await asyncio.wait([self._predecessor])
        # An agent can tamper with the processes in its workspace, so their lists must not reach other agents.
        is_trusted = not (self.in_workspace and instance.owner)
        observer = InstanceObserver(
            instance,
            self._subscriptions,
            self.listing if is_trusted else None,
            self.log,
            relay_log=partial(self._events.logged, self),
        )
        client = await self._connector.connect(ConnectOptions(observer, instance.era, instance.resident))
        observer.attach(client)
        try:
            if is_trusted:
                await client.changes.watch_lists()
                await self.listing.read(client)
            await self._subscriptions.renew(instance, client)
            await client.wait_for_roots()
        except BaseException:
            await client.close()
            raise
        self.report(f"started, speaking the {client.era} era")
        for problem in self.listing.problems:
            self.report(f"has a problem: {problem}", warn=True)
        return client

    async def _cancel_discovery(self) -> None:
        if self.discovery:
            self.discovery.cancel()
            await asyncio.wait([self.discovery])

    async def _resubscribe(self, subscription: Subscription) -> None:
        with suppress(RpcError, ServerFault):
            await self.subscribe(subscription)

    def _hold(self, caller: Caller, *, stateless: bool = False) -> Awaitable[Instance]:
        return self._pool.acquire(caller, stateless=stateless)

    async def _acquire(self, caller: Caller, *, stateless: bool = False) -> tuple[Instance, Client]:
        for _ in range(_MAX_ACQUIRE_ATTEMPTS):
            if self.retired:
                raise RefusedByGateway("was just changed or removed in the manifest. Call again.")
            instance = await self._hold(caller, stateless=stateless)
            if instance.client:
                return instance, instance.client
            instance.release()  # it ended right after it started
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

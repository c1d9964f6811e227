"""All of a gateway's servers, kept in line with the manifest."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

from toolscore.common.tasks import Background
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.messages import RpcError
from toolscore.upstream.server import Facilities, Server
from toolscore.upstream.supervision.instance import ServerState
from toolscore.upstream.supervision.subscriptions import Subscription

# How long after a server's first start a list still waits for it. A slower one appears by a list change.
LIST_WAIT_SECONDS = 10.0
# How often a list asks a running server that cannot announce changes, and how long it waits for any running one.
RECHECK_SECONDS = 2.0

ServerMaker: TypeAlias = Callable[[ServerEntry, Facilities], Server]


class ServerManager:
    def __init__(
        self, facilities: Facilities, make: ServerMaker, *, use_cache: bool = True, eager: bool = True
    ) -> None:
        """Without `remember`, every server is asked anew. Without `eager`, none is until a request needs it."""
        self.by_name: dict[str, Server] = {}
        self.disabled: dict[str, ServerEntry] = {}
        self.facilities = facilities
        self._make = make
        self._remember = use_cache
        self._eager = eager
        self._unasked: set[Server] = set()
        self._retiring: set[Server] = set()
        self._background = Background()

    def apply(self, entries: Mapping[str, ServerEntry], locked: Mapping[str, ServerDefinitions]) -> list[str]:
        """Returns what was done, in words."""
        before, self.by_name = self.by_name, {}
        self.disabled = {name: entry for name, entry in entries.items() if entry.settings.disabled}
        done = []
        for name, entry in entries.items():
            old = None if name in self.disabled else before.pop(name, None)
            # A process that is older than a new lock file may only need a restart to agree with it.
            is_outdated = old and old.listing.pin(locked.get(name)) and old.listing.changes
            if old and old.entry.launch_key == entry.launch_key and not (old.listing.sources_changed or is_outdated):
                self.by_name[name] = old
                done += self._adjust(old, entry)
                if not (old.is_in_process or any(instance.is_active for instance in old.pool)):
                    old.listing.take_from_lock(locked.get(name))
            elif name not in self.disabled:
                self.by_name[name] = self._bring_in(entry, locked.get(name), old)
                done.append(f"{name} {'restarted' if old else 'added'}")
        for name, old in before.items():
            self._retire(old)
            done.append(f"{name} {'disabled' if name in self.disabled else 'removed'}")
        return done

    def find(self, name: str, agent: str | None = None) -> Server | None:
        """The server that this agent knows by that name or prefix. With no agent, the one that the admin does."""
        server = self.by_name.get(name)
        if server and not (agent and server.entry.addition):
            return server
        known = (each for each in self.by_name.values() if not agent or each.entry.private_to in (None, agent))
        return next((each for each in known if server_prefix(each.label) == name), None)

    def retry_failed(self) -> None:
        for server in self.by_name.values():
            if failed := [
                instance for instance in server.pool if instance.state in (ServerState.FAILED, ServerState.NEEDS_LOGIN)
            ]:
                for instance in failed:
                    instance.reset_backoff()
                server.discover()

    def still_starting(self, servers: Iterable[Server]) -> list[Server]:
        """Those that a list would wait for."""
        earliest = time.monotonic() - LIST_WAIT_SECONDS
        return [server for server in servers if server.is_discovering and server.discovery_began > earliest]

    async def wait_for_lists(self, servers: Iterable[Server], *, without_timeout: bool = False) -> None:
        """Wait until these servers' lists are current, or as current as is worth waiting for."""
        servers = [each for each in servers if each.discovery or each.listing.refreshed or each in self._unasked]
        for server in self._unasked.intersection(servers):
            self._unasked.discard(server)
            server.discover()
        if starting := [
            each for each in (servers if without_timeout else self.still_starting(servers)) if each.discovery
        ]:
            left = max(each.discovery_began for each in starting) + LIST_WAIT_SECONDS - time.monotonic()
            await asyncio.wait(
                [each.discovery for each in starting if each.discovery], timeout=None if without_timeout else left
            )
        if refreshing := [each.listing.refreshed for each in servers if each.listing.refreshed]:
            await asyncio.wait(refreshing, timeout=RECHECK_SECONDS)

    async def recheck(self, servers: Iterable[Server], older_than: float = RECHECK_SECONDS) -> None:
        if asking := [task for server in servers if (task := server.recheck(older_than))]:
            await asyncio.wait(asking, timeout=RECHECK_SECONDS)

    def after_retirements(self, work: Callable[[], Awaitable[None]]) -> None:
        async def wait_and_work(earlier: set[asyncio.Task[None]]) -> None:
            if earlier:
                await asyncio.wait(earlier)
            await work()

        self._background.spawn(wait_and_work(set(self._background.tasks)))

    async def close(self) -> None:
        self.facilities.workspaces.sandboxes.detach_all()
        await self._background.close()
        await asyncio.gather(*(server.stop() for server in (*self.by_name.values(), *self._retiring)))

    def _adjust(self, server: Server, entry: ServerEntry) -> list[str]:
        if (server.entry.settings, server.entry.addition) == (entry.settings, entry.addition):
            return []
        server.connector.entry = entry
        for instance in server.pool:
            instance.schedule_idle_check()
        return [f"{entry.name} adjusted"]

    def _bring_in(self, entry: ServerEntry, locked: ServerDefinitions | None, old: Server | None) -> Server:
        server = self._make(entry, self.facilities)
        server.listing.pin(locked)
        known = server.is_in_process or (self._remember and server.listing.load_cached(locked))
        if old:
            was_idle = not old.has_calls
            was_active = any(instance.is_active or instance.error for instance in old.pool)
            stopping = self._retire(old)
            server.predecessor = stopping if was_idle else None
            # Its tools stay listed meanwhile; if the new one cannot start, calling them says why.
            server.listing.inherit(old.listing)
            known = known and (entry.addition is not None or not was_active)
            for subscription in list(old.subscriptions.all):
                server.background.spawn(_move_subscription(subscription, server))
        if not known and self._eager:
            server.discover()
        elif not known:
            self._unasked.add(server)
        return server

    def _retire(self, server: Server) -> asyncio.Task[None]:
        server.retired = True
        self._retiring.add(server)

        async def stop() -> None:
            await server.stop(drain=True)
            self._retiring.discard(server)

        return self._background.spawn(stop())


async def _move_subscription(subscription: Subscription, server: Server) -> None:
    with suppress(RpcError, ServerFault):
        await server.subscribe(subscription)

"""All of a gateway's servers, kept in line with the manifest."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress

from toolscore.common.tasks import Background
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.client.transport import ServerFault
from toolscore.upstream.per_agent.agent_server import AgentServer
from toolscore.upstream.server import Server
from toolscore.upstream.supervision.supervised_server import SupervisedServer

# How long after a server's first start a list still waits for it. A slower server appears later, by a list change.
LIST_WAIT_SECONDS = 10.0
# How often a list asks a running server that cannot announce changes, and how long it waits for any running one.
RECHECK_SECONDS = 2.0


class ServerManager:
    """Adds, replaces and removes servers as the manifest changes, and waits for their lists."""

    def __init__(self, create_server: Callable[[ServerEntry], Server], *, use_cache: bool, eager: bool) -> None:
        """Without `use_cache`, every server is asked for its lists. With `eager`, it is asked before any request."""
        self.by_name: dict[str, Server] = {}
        self.disabled: dict[str, ServerEntry] = {}
        self._create_server = create_server
        self._use_cache = use_cache
        self._eager = eager
        self._undiscovered: set[SupervisedServer] = set()
        self._retiring: set[Server] = set()
        self._background = Background()

    def apply(self, entries: Mapping[str, ServerEntry], locked: Mapping[str, ServerDefinitions]) -> list[str]:
        """Returns what was done, in words."""
        before = self.by_name
        self.by_name = {}
        self.disabled = {name: entry for name, entry in entries.items() if entry.settings.disabled}
        done = []
        for name, entry in entries.items():
            if name in self.disabled:
                continue
            old = before.pop(name, None)
            if old and _can_keep_running(old, entry, locked.get(name)):
                self.by_name[name] = old
                if (old.entry.settings, old.entry.addition) != (entry.settings, entry.addition):
                    old.update_entry(entry)
                    done.append(f"{name} adjusted")
                if isinstance(old, SupervisedServer) and not old.is_active:
                    old.listing.take_from_lock(locked.get(name))
            else:
                self.by_name[name] = self._add(entry, locked.get(name), old)
                done.append(f"{name} {'restarted' if old else 'added'}")
        for name, old in before.items():
            self._retire(old)
            done.append(f"{name} {'disabled' if name in self.disabled else 'removed'}")
        return done

    def find(self, name: str, agent: str | None = None) -> Server | None:
        """The server that this agent knows by that name or prefix. Without an agent, every server is searched."""
        server = self.by_name.get(name)
        if server and not (agent and server.entry.addition):
            return server
        known = (each for each in self.by_name.values() if not agent or each.entry.private_to in (None, agent))
        return next((each for each in known if server_prefix(each.label) == name), None)

    def serving(self, agent: str) -> list[Server]:
        """Every server, as this agent gets it."""
        return [each.for_agent(agent) for each in self.by_name.values()]

    def retry_failed(self) -> None:
        for server in _supervised(self.by_name.values()):
            server.retry_if_failed()

    def still_starting(self, servers: Iterable[Server]) -> list[SupervisedServer]:
        """The servers that a list would wait for."""
        earliest = time.monotonic() - LIST_WAIT_SECONDS
        return [each for each in _supervised(servers) if each.is_discovering and each.discovery_began > earliest]

    async def wait_for_lists(self, servers: Iterable[Server], *, without_timeout: bool = False) -> None:
        """Wait until these servers' lists are current, or as current as is worth waiting for."""
        servers = list(servers)
        if own := [each for each in servers if isinstance(each, AgentServer)]:
            servers += await asyncio.gather(*map(_source_of_list, own))
        pending = [
            each
            for each in _supervised(servers)
            if each.discovery or each.listing.refreshed or each in self._undiscovered
        ]
        for server in self._undiscovered.intersection(pending):
            self._undiscovered.discard(server)
            server.discover()
        starting = pending if without_timeout else self.still_starting(pending)
        if discoveries := [each.discovery for each in starting if each.discovery]:
            deadline = max(each.discovery_began for each in starting) + LIST_WAIT_SECONDS
            await asyncio.wait(discoveries, timeout=None if without_timeout else deadline - time.monotonic())
        if refreshing := [each.listing.refreshed for each in pending if each.listing.refreshed]:
            await asyncio.wait(refreshing, timeout=RECHECK_SECONDS)
        await _wait_for_catalog(servers)

    async def recheck(self, servers: Iterable[Server], older_than: float = RECHECK_SECONDS) -> None:
        """Read the lists of those running servers again that cannot announce a change."""
        servers = list(servers)
        tasks = [server.recheck(older_than) for server in _supervised(servers)]
        if reading := [task for task in tasks if task]:
            await asyncio.wait(reading, timeout=RECHECK_SECONDS)
            await _wait_for_catalog(servers)

    def after_retirements(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do this in the background, once the servers that have been removed so far have stopped."""

        async def wait_and_work(earlier: set[asyncio.Task[None]]) -> None:
            if earlier:
                await asyncio.wait(earlier)
            await work()

        self._background.spawn(wait_and_work(set(self._background.tasks)))

    async def close(self) -> None:
        await self._background.close()
        await asyncio.gather(*(server.stop() for server in (*self.by_name.values(), *self._retiring)))

    def _add(self, entry: ServerEntry, locked: ServerDefinitions | None, old: Server | None) -> Server:
        server = self._create_server(entry)
        stopping = self._retire(old) if old else None
        if not isinstance(server, SupervisedServer):
            return server
        server.listing.pin(locked)
        is_listed = self._use_cache and server.listing.load_cached(locked)
        if old and not entry.is_per_agent:
            server.listing.inherit(old.listing)  # if the new server cannot start, a call of these tools says why
        if stopping and isinstance(old, SupervisedServer):
            server.take_over_from(old, stopping)
            if (old.is_active or old.fault) and not entry.addition:
                is_listed = False  # it was in use, so it is started again at once
        if not is_listed and self._eager:
            server.discover()
        elif not is_listed:
            self._undiscovered.add(server)
        return server

    def _retire(self, server: Server) -> asyncio.Task[None]:
        server.retire()
        self._retiring.add(server)

        async def stop() -> None:
            await server.stop(drain=True)
            self._retiring.discard(server)

        return self._background.spawn(stop())


async def _wait_for_catalog(servers: list[Server]) -> None:
    for _ in range(2):  # The work that is under way may have begun before the latest change.
        if building := [each.listing.catalog_build for each in servers if each.listing.catalog_build]:
            await asyncio.wait(building)


async def _source_of_list(server: AgentServer) -> Server:
    """The server whose list the agent is to get. The agent's own is started, if it can be and has no list yet."""
    with suppress(ServerFault):  # the store is down, and a call will say so
        await server.check_credential()
    if not server.has_credential:
        return server.public
    if not server.listing.is_own:
        server.discover()
    return server


def _can_keep_running(server: Server, entry: ServerEntry, locked: ServerDefinitions | None) -> bool:
    """Whether the server can take the new entry without a restart. This also pins it to `locked`."""
    if isinstance(server, SupervisedServer) and server.listing.pin(locked) and server.listing.changes:
        return False  # a process that is older than the new lock file may only need a restart to agree with it
    return server.entry.launch_key == entry.launch_key and not server.sources_changed


def _supervised(servers: Iterable[Server]) -> list[SupervisedServer]:
    return [server for server in servers if isinstance(server, SupervisedServer)]

"""The tools and prompts of all servers, and notifications of changes to them."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeAlias

from toolscore.common.tasks import Background
from toolscore.common.threads import in_turn, paced
from toolscore.protocol import eras
from toolscore.protocol.calls import Unsubscribe
from toolscore.protocol.messages import JsonObject
from toolscore.registry.server_catalog import ServerCatalog, build_inputs
from toolscore.registry.tool import MANY_TOOLS, Tool, ToolMap
from toolscore.upstream.per_agent.agent_server import AgentServer
from toolscore.upstream.server import Server

# Called with a server's name (empty for all servers), a notification's method and params, and its recipient.
# The recipient is an agent, a workspace's owner, or None for everyone.
Watcher: TypeAlias = Callable[[str, str, JsonObject, str | None], None]

_LAST_USE_SECONDS = 5.0  # for which records and search may still refer to the tools that an edit has replaced


class Catalog:
    """Holds every server's tools under the names that agents see, and tells watchers when a list changes.

    A server that takes each agent's own credential has a `ServerCatalog` for each agent. So whatever is done for an
    agent must use `servers_of` and `tools_of`, and not `by_server` and `tools`.
    """

    def __init__(self) -> None:
        self.by_server: dict[str, ServerCatalog] = {}
        self.tools = ToolMap()  # those that are not private to one agent
        self._all_tools: ToolMap | None = None
        self._searchable: ToolMap | None = None
        self._per_agent: list[Server] = []
        self._own: dict[str, dict[str, ServerCatalog]] = {}  # by agent, and then by server
        self._servers_by_agent: dict[str, dict[str, ServerCatalog]] = {}
        self._private: dict[str, ToolMap] = {}
        self._by_agent: dict[str, ToolMap] = {}
        self._max_name_length = 0
        self._watchers: set[Watcher] = set()
        self._background: Background | None = None
        self._built: dict[Server, ServerCatalog] = {}  # by a thread, and not yet in `by_server`

    def build_in_background(self, background: Background) -> None:
        """From now on, a thread prepares the tools of a server that has many. Only that server's callers wait."""
        self._background = background

    @property
    def all_tools(self) -> ToolMap:
        """For the admin: `tools`, the private ones as `NAME@AGENT`, and those that only a credential shows."""
        if self._all_tools is None:
            more = {tool.name: tool for tool in self._own_tools() if tool.name not in self.tools}
            more = {name: tool for name, tool in more.items() if not tool.traits.logs_in}
            more |= {tool.full_name: tool for tools in self._private.values() for tool in tools.values()}
            self._all_tools = ToolMap(self.tools | more) if more else self.tools
        return self._all_tools

    @property
    def searchable(self) -> ToolMap:
        """Every tool that anybody's search may find, under keys that mean nothing."""
        if self._searchable is None:
            own = {f"{tool.name} {number}": tool for number, tool in enumerate(self._own_tools())}
            self._searchable = ToolMap(self.all_tools | own) if own else self.all_tools
        return self._searchable

    def servers_of(self, agent: str) -> dict[str, ServerCatalog]:
        if not self._per_agent:
            return self.by_server
        if agent not in self._servers_by_agent:
            before = self._own.get(agent, {})
            servers = [each.for_agent(agent) for each in self._per_agent]
            self._own[agent] = {each.name: self._server_catalog(each, before.get(each.name)) for each in servers}
            self._servers_by_agent[agent] = self.by_server | self._own[agent]
            self._all_tools = self._searchable = None
        return self._servers_by_agent[agent]

    def tools_of(self, agent: str) -> ToolMap:
        if not (self._per_agent or agent in self._private):
            return self.tools
        if agent not in self._by_agent:
            shared = [each for each in self.servers_of(agent).values() if not each.server.entry.private_to]
            private = [each for each in self.by_server.values() if each.server.entry.private_to == agent]
            self._by_agent[agent] = _merged([*shared, *private])
        return self._by_agent[agent]

    def known_tools(self) -> list[Tool]:
        """Every tool that a server has listed to anybody. A thread may call this."""
        return [*(tool for each in self.by_server.values() for tool in each.tools.values()), *self._own_tools()]

    def _own_tools(self) -> list[Tool]:
        owned = list(self._own.values())  # a copy, because a thread may be asking
        return [tool for own in owned for each in own.values() for tool in each.listed]

    def watch(self, watcher: Watcher) -> Unsubscribe:
        self._watchers.add(watcher)
        return lambda: self._watchers.discard(watcher)

    def rebuild(self, servers: Iterable[Server], max_name_length: int) -> dict[str, set[str]]:
        """Returns the list changes that were sent out, by server."""
        before, self._max_name_length = self.by_server, max_name_length
        self.by_server = {server.name: self._server_catalog(server, before.get(server.name)) for server in servers}
        if before == self.by_server:
            return {}
        self._merge_tools()
        self._per_agent = [each.server for each in self.by_server.values() if each.server.entry.is_per_agent]
        self._servers_by_agent = {}
        if not self._per_agent:
            self._own = {}
        for agent in list(self._own):
            self._rebuild_own(agent)
        changes = {name: _changes(before.get(name), self.by_server.get(name)) for name in before | self.by_server}
        for name, methods in changes.items():
            entry = (self.by_server.get(name) or before[name]).server.entry
            if not entry.is_per_agent:
                self._announce(name, methods, entry.private_to)
            elif name not in before or name not in self.by_server:
                self._announce(name, set(eras.LIST_CHANGES))
        return changes

    def _rebuild_changed(self) -> dict[str, set[str]]:
        return self.rebuild([each.server for each in self.by_server.values()], self._max_name_length)

    def _rebuild_own(self, agent: str) -> dict[str, set[str]]:
        """Bring the catalogs of the agent's own servers up to date, and tell only that agent."""
        before = self._own.get(agent, {})
        self._servers_by_agent.pop(agent, None)
        self.servers_of(agent)
        after = self._own.get(agent, {})
        changes = {name: _changes(before[name], after[name]) for name in before.keys() & after.keys()}
        if before != after:
            self._by_agent.pop(agent, None)
        for name, methods in changes.items():
            self._announce(name, methods, agent)
        return changes

    def definitions_changed(self, server: Server, announced: set[str]) -> None:
        if server.retired or server.name not in self.by_server:
            return
        holder = server.entry.holder
        sent = self._rebuild_own(holder.agent) if holder else self._rebuild_changed()
        # What a server announces is passed on even if we see no difference: resources are not kept here.
        self._announce(server.name, announced - sent.get(server.name, set()), server.entry.visible_to)

    def announce_all(self) -> None:
        """For a change in what callers may see."""
        self._announce("", set(eras.LIST_CHANGES))

    def logged(self, server: Server, params: JsonObject, owner: str) -> None:
        if holder := server.entry.holder:
            params = holder.recent.redactor.masked(params)
        for watcher in list(self._watchers):
            watcher(server.name, eras.LOG, params, owner)

    def _merge_tools(self) -> None:
        """The manifest's servers come first, and so keep their names."""
        shared: list[ServerCatalog] = []
        private: dict[str, list[ServerCatalog]] = {}
        for server_catalog in self.by_server.values():
            agent = server_catalog.server.entry.private_to
            (private.setdefault(agent, []) if agent else shared).append(server_catalog)
        self.tools, self._by_agent = _merged(shared), {}
        self._private = {agent: _merged(catalogs) for agent, catalogs in private.items()}
        self._all_tools = self._searchable = None

    def _server_catalog(self, server: Server, old: ServerCatalog | None) -> ServerCatalog:
        if isinstance(server, AgentServer):
            server.follow_public_list()
        current = self._built.pop(server, None) or (old if old and old.server is server else None)
        inputs, definitions = build_inputs(server, self._max_name_length), server.listing.definitions
        if current and current.built_from == inputs:
            current.built_from = inputs  # the very same objects are quicker to compare next time
        elif self._background and definitions and len(definitions.tools) > MANY_TOOLS and not server.entry.is_per_agent:
            server.listing.catalog_build = server.listing.catalog_build or self._background.spawn(self._build(server))
            current = current or ServerCatalog(server, self._max_name_length, is_pending=True)
        else:
            current = ServerCatalog(server, self._max_name_length)
        if current is not old:
            if old and self._background and len(old.tools) > MANY_TOOLS:
                self._background.spawn(_free_gradually([*old.definitions.tools, *old.tools.values()]))
            reported = set(old.warnings if old else ())
            for warning in current.warnings:
                if warning not in reported:
                    server.report(f"has a problem: {warning}", warn=True)
        return current

    async def _build(self, server: Server) -> None:
        """If the server changes meanwhile, the result's `built_from` differs, and so it is built again."""

        def build() -> ServerCatalog:
            built = ServerCatalog(server, self._max_name_length)
            built.fill_caches()
            return built

        try:
            built = await in_turn(server, build)
        finally:
            server.listing.catalog_build = None
        if not server.retired:
            self._built[server] = built
            self._rebuild_changed()

    def _announce(self, server: str, methods: set[str], agent: str | None = None) -> None:
        for method in sorted(methods):
            for watcher in list(self._watchers):
                watcher(server, method, {}, agent)


async def _free_gradually(objects: list[object]) -> None:
    """Hold these until their other users have let go. Freeing very many at once would stop every caller."""
    await asyncio.sleep(_LAST_USE_SECONDS)
    async for _ in paced(range(len(objects))):
        objects.pop()


def _merged(catalogs: list[ServerCatalog]) -> ToolMap:
    """Of two tools with one name, the earlier server's is kept."""
    tools = ToolMap()
    tools.parts = [part for each in catalogs for part in each.tools.parts]
    for part in tools.parts:
        earlier = {name: tools[name] for name in tools.keys() & part.tools.keys()}
        tools.update(part.tools)
        tools.update(earlier)
    return tools


def _changes(old: ServerCatalog | None, new: ServerCatalog | None) -> set[str]:
    if old is new:
        return set()
    before, after = _visible(old), _visible(new)
    return {method for method in before if before[method] != after[method]}


def _visible(server_catalog: ServerCatalog | None) -> dict[str, object]:
    if server_catalog is None:
        return {**dict.fromkeys(eras.LIST_CHANGES, []), eras.TOOLS_CHANGED: ([], [])}  # noqa: RUF024
    has_resources = "resources" in server_catalog.definitions.capabilities
    return {
        eras.TOOLS_CHANGED: server_catalog.visible_tools,
        eras.PROMPTS_CHANGED: [(each.name, each.definition) for each in server_catalog.prompts.values()],
        eras.RESOURCES_CHANGED: [
            server_catalog.server,
            server_catalog.definitions.resource_templates,
            [each.entry for each in server_catalog.skills],
        ]
        if has_resources
        else [],
    }

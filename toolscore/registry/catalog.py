"""Everything that the servers offer, by exposed name, and word of its changes."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from toolscore.protocol import eras
from toolscore.protocol.calls import Release
from toolscore.protocol.messages import JsonObject
from toolscore.registry.shelf import Shelf, Table, basis_of
from toolscore.upstream.server import Server

# Called with a server's name (empty for all), a notification, its parameters, and unless it is for everyone, the agent
# or the workspace's owner that it is for.
Watcher: TypeAlias = Callable[[str, str, JsonObject, str | None], None]


class Catalog:
    def __init__(self) -> None:
        self.shelves: dict[str, Shelf] = {}
        self.tools = Table()  # those that are no one agent's own
        self.everything = self.tools  # and those that are, as `NAME@AGENT`
        self._private: dict[str, Table] = {}
        self._tables: dict[str, Table] = {}
        self._longest_name = 0
        self._watchers: set[Watcher] = set()

    def tools_of(self, agent: str) -> Table:
        if agent not in self._private:
            return self.tools
        if agent not in self._tables:
            own = {name: tool for name, tool in self._private[agent].items() if name not in self.tools}
            self._tables[agent] = Table(self.tools | own)
        return self._tables[agent]

    def watch(self, watcher: Watcher) -> Release:
        self._watchers.add(watcher)
        return lambda: self._watchers.discard(watcher)

    def rebuild(self, servers: Iterable[Server], longest_name: int) -> dict[str, set[str]]:
        """Returns the list changes that were sent out, by server."""
        before, self._longest_name = self.shelves, longest_name
        self.shelves = {server.name: self._shelf(server, before.get(server.name)) for server in servers}
        if before == self.shelves:
            return {}
        self._lay_out()
        changes = {name: _changes(before.get(name), self.shelves.get(name)) for name in before | self.shelves}
        for name, methods in changes.items():
            self._announce(name, methods, (self.shelves.get(name) or before[name]).server.entry.private_to)
        return changes

    def offer_changed(self, server: Server, announced: set[str]) -> None:
        if not server.retired and server.name in self.shelves:
            sent = self.rebuild([shelf.server for shelf in self.shelves.values()], self._longest_name)
            # What a server announces is passed on even if we see no difference: resources are not kept here.
            self._announce(server.name, announced - sent.get(server.name, set()), server.entry.private_to)

    def announce_all(self) -> None:
        """For a change in what callers may see."""
        self._announce("", set(eras.LIST_CHANGES))

    def logged(self, server: Server, params: JsonObject, owner: str) -> None:
        for watcher in list(self._watchers):
            watcher(server.name, eras.LOG, params, owner)

    def _lay_out(self) -> None:
        """The manifest's servers come first, and so keep their names."""
        self.tools, self._private, self._tables = Table(), {}, {}
        for shelf in self.shelves.values():
            table = self._private.setdefault(agent, Table()) if (agent := shelf.server.entry.private_to) else self.tools
            for tool in shelf.listed:
                table.setdefault(tool.name, tool)
        private = {tool.full_name: tool for table in self._private.values() for tool in table.values()}
        self.everything = Table(self.tools | private) if private else self.tools

    def _shelf(self, server: Server, old: Shelf | None) -> Shelf:
        if old and old.server is server and old.built_from == basis_of(server, self._longest_name):
            return old
        shelf = Shelf(server, self._longest_name)
        for warning in shelf.warnings:
            if not old or warning not in old.warnings:
                server.report(f"has a problem: {warning}", trouble=True)
        return shelf

    def _announce(self, server: str, methods: set[str], agent: str | None = None) -> None:
        for method in sorted(methods):
            for watcher in list(self._watchers):
                watcher(server, method, {}, agent)


def _changes(old: Shelf | None, new: Shelf | None) -> set[str]:
    if old is new:
        return set()
    before, after = _visible(old), _visible(new)
    return {method for method in before if before[method] != after[method]}


def _visible(shelf: Shelf | None) -> dict[str, object]:
    if shelf is None:
        return dict.fromkeys(eras.LIST_CHANGES, [])  # noqa: RUF024
    has_resources = "resources" in shelf.offer.capabilities
    return {
        eras.TOOLS_CHANGED: [(each.name, each.definition) for each in shelf.tools.values() if not each.withheld],
        eras.PROMPTS_CHANGED: [(each.name, each.definition) for each in shelf.prompts.values()],
        eras.RESOURCES_CHANGED: [shelf.server, shelf.offer.resource_templates] if has_resources else [],
    }

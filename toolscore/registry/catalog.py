"""Everything that the servers offer, by exposed name, and word of its changes."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from toolscore.protocol import eras
from toolscore.protocol.calls import Release
from toolscore.protocol.messages import JsonObject
from toolscore.registry.shelf import Shelf, Tool, basis_of
from toolscore.upstream.server import Server

# Called with a server's name (empty for all), a notification, its parameters, and its owner if it is not for everyone.
Watcher: TypeAlias = Callable[[str, str, JsonObject, str | None], None]


class Catalog:
    def __init__(self) -> None:
        self.shelves: dict[str, Shelf] = {}
        self.tools: dict[str, Tool] = {}
        self._longest_name = 0
        self._watchers: set[Watcher] = set()

    def watch(self, watcher: Watcher) -> Release:
        self._watchers.add(watcher)
        return lambda: self._watchers.discard(watcher)

    def rebuild(self, servers: Iterable[Server], longest_name: int) -> dict[str, set[str]]:
        """Returns the list changes that were sent out, by server."""
        before, self._longest_name = self.shelves, longest_name
        self.shelves = {server.name: self._shelf(server, before.get(server.name)) for server in servers}
        if before == self.shelves:
            return {}
        shelves = self.shelves.values()
        self.tools = {tool.name: tool for shelf in shelves for tool in shelf.listed}
        changes = {name: _changes(before.get(name), self.shelves.get(name)) for name in before | self.shelves}
        for name, methods in changes.items():
            self._announce(name, methods)
        return changes

    def offer_changed(self, server: Server, announced: set[str]) -> None:
        if not server.retired and server.name in self.shelves:
            sent = self.rebuild([shelf.server for shelf in self.shelves.values()], self._longest_name)
            # What a server announces is passed on even if we see no difference: resources are not kept here.
            self._announce(server.name, announced - sent.get(server.name, set()))

    def announce_all(self) -> None:
        """For a change in what callers may see."""
        self._announce("", set(eras.LIST_CHANGES))

    def logged(self, server: Server, params: JsonObject, owner: str) -> None:
        for watcher in list(self._watchers):
            watcher(server.name, eras.LOG, params, owner)

    def _shelf(self, server: Server, old: Shelf | None) -> Shelf:
        if old and old.server is server and old.built_from == basis_of(server, self._longest_name):
            return old
        shelf = Shelf(server, self._longest_name)
        for warning in shelf.warnings:
            if not old or warning not in old.warnings:
                server.report(f"has a problem: {warning}", trouble=True)
        return shelf

    def _announce(self, server: str, methods: set[str]) -> None:
        for method in sorted(methods):
            for watcher in list(self._watchers):
                watcher(server, method, {}, None)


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

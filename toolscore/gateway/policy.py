"""What an agent may use. Deny wins over ask, and ask over allow."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from toolscore.kit.text import did_you_mean
from toolscore.manifest.agents import AgentSettings, agent_name
from toolscore.manifest.settings import server_prefix
from toolscore.registry.catalog import Catalog
from toolscore.registry.shelf import Shelf, Table, Tool
from toolscore.store.home import DEFAULT_AGENT
from toolscore.upstream.server import Server

WAYS_IN = ("search", "call", "read_result")  # the registry's tools that only lead to others
ADDING = ("install", "create")  # and those that give the gateway something new to run
_ANY_TOOL = "\0"  # only a pattern that ends in * matches a name that ends in this


class _Patterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self.written = list(patterns)
        self._regex = re.compile("|".join(map(fnmatch.translate, self.written)) or "(?!)")

    def match(self, names: Iterable[str]) -> bool:
        return any(map(self._regex.match, names))

    def could_match(self, start: str) -> bool:
        stems = (re.split(r"[*?\[]", each)[0] for each in self.written)
        return any(stem.startswith(start) or start.startswith(stem) for stem in stems)


class Policy:
    def __init__(self, settings: AgentSettings, agent: str | None = None) -> None:
        """With no `agent`, it is for many, none of which has added a server."""
        self.settings = settings
        self._agent = agent
        allow = ["*"] if settings.allow is None and agent == DEFAULT_AGENT else settings.allow
        self.is_unrestricted = "*" in (allow or ()) and not settings.deny
        self._has_builtins = allow is None
        self._grants = _Patterns([*(allow or ()), *settings.ask])
        self._deny, self._ask = _Patterns(settings.deny), _Patterns(settings.ask)
        self._parts: WeakKeyDictionary[Table, Table] = WeakKeyDictionary()

    def table(self, whole: Table, *, on_own_route: bool = False) -> Table:
        """The part of a table that may be used."""
        if self.is_unrestricted:
            return whole
        if (part := self._parts.get(whole)) is None:
            permitted = {name: each for name, each in whole.items() if self._permits(each, on_own_route)}
            part = self._parts[whole] = Table(permitted)
        return part

    def asks(self, tool: Tool) -> bool:
        if tool.server.is_inner and (tool.original in WAYS_IN or not tool.server.is_registry):
            return tool.name in self._ask.written  # "*" should not have a person approve one thing twice
        return self._ask.match(_every_name(tool))

    def sees(self, shelf: Shelf) -> bool:
        """Whether it gets the server's resources, prompts and instructions."""
        if not self.knows_of(shelf.server):
            return False
        if self.is_unrestricted or shelf.tools:
            return self.is_unrestricted or bool(self.table(shelf.tools, on_own_route=True))
        server, prefix = shelf.server, f"{server_prefix(shelf.server.label)}_"
        if self._deny.match([prefix + _ANY_TOOL, f"{server.label}_{_ANY_TOOL}"]):
            return False
        if self._comes_with(server):
            return True
        is_known = server.listing.offer is not None
        return self._grants.match([prefix + _ANY_TOOL]) if is_known else self._grants.could_match(prefix)

    def knows_of(self, server: Server) -> bool:
        return server.entry.private_to in (None, self._agent)

    def may_reach(self, server: Server) -> bool:
        """Whether a tool of this server, if it came to have one, could be used."""
        is_granted = self._comes_with(server) or self._grants.could_match(f"{server_prefix(server.label)}_")
        return self.knows_of(server) and (is_granted or server.is_registry)

    def _comes_with(self, server: Server) -> bool:
        """Whether no pattern has to name it."""
        if added := server.entry.added:
            return added.agent == self._agent or (added.is_shared and self._has_builtins)
        return self._has_builtins and server.entry.settings.builtin is not None

    def _permits(self, tool: Tool, on_own_route: bool) -> bool:
        server = tool.server
        if self._deny.match(_every_name(tool)):
            return False
        if server.is_registry and tool.original in WAYS_IN and (on_own_route or server.entry.implied):
            return True
        adds = server.is_registry and tool.original in ADDING
        return (self._comes_with(server) and not adds) or self._grants.match(tool.spellings)


def _every_name(tool: Tool) -> list[str]:
    """A server's own spelling only ever restricts: `files_*` must not grant the tools of a server `files_old`."""
    return [*tool.spellings, f"{tool.server.label}_{tool.original}", f"{tool.server.label}_{tool.definition['name']}"]


class Policies:
    def __init__(self, written: Mapping[str, AgentSettings], authors: frozenset[str] = frozenset()) -> None:
        """`authors` are the agents that have added a server."""
        self.written, self.authors = written, authors
        self._others = Policy(written.get("*", AgentSettings()))
        chosen = {**dict.fromkeys(authors, self._others.settings), DEFAULT_AGENT: AgentSettings()}
        chosen |= {agent_name(name): each for name, each in written.items() if name != "*"}
        self._named = {agent: Policy(settings, agent) for agent, settings in chosen.items()}

    def of(self, agent: str) -> Policy:
        return self._named.get(agent, self._others)

    def warnings(self, catalog: Catalog) -> list[str]:
        """A misspelt pattern under "deny" would otherwise be a hole that nobody sees."""
        tools = [tool for shelf in catalog.shelves.values() for tool in shelf.tools.values()]
        names = {name for tool in tools for name in _every_name(tool)}
        unlisted = [f"{server_prefix(name)}_" for name, shelf in catalog.shelves.items() if not shelf.tools]
        return [
            f'agents.{agent}.{key}: "{pattern}" matches no tool.{did_you_mean(pattern, catalog.tools)}'
            for agent, settings in self.written.items()
            for key in ("allow", "deny", "ask")
            for pattern in getattr(settings, key) or ()
            if not ((one := _Patterns([pattern])).match(names) or any(map(one.could_match, unlisted)))
        ]

"""What an agent may use. Deny wins over ask, and ask over allow."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from toolscore.manifest.schema.agents import AgentSettings, agent_name
from toolscore.manifest.schema.rules import Rule
from toolscore.manifest.schema.server import server_prefix
from toolscore.registry.server_catalog import ServerCatalog
from toolscore.registry.tool import MANY_TOOLS, ListedTools, Tool, ToolMap
from toolscore.store.home import DEFAULT_AGENT
from toolscore.upstream.server import Server

_ANY_TOOL = "\0"  # only a pattern that ends in * matches a name that ends in this
_MAX_EPISODE_POLICIES = 1000


class NamePatterns:
    """A policy's patterns for the names of tools."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.written = list(patterns)
        self._regex = re.compile("|".join(map(fnmatch.translate, self.written)) or "(?!)")

    def match(self, names: Iterable[str]) -> bool:
        return any(map(self._regex.match, names))

    def could_match(self, start: str) -> bool:
        stems = (re.split(r"[*?\[]", each)[0] for each in self.written)
        return any(stem.startswith(start) or start.startswith(stem) for stem in stems)


class Policy:
    """Decides which tools one agent may use, and which of them need a person's approval."""

    def __init__(self, settings: AgentSettings, agent: str | None = None) -> None:
        """With no `agent`, this is the policy shared by the agents that have added no server and have no entry."""
        self.settings = settings
        self._agent = agent
        allow = ["*"] if settings.allow is None and agent == DEFAULT_AGENT else settings.allow
        self.is_unrestricted = "*" in (allow or ()) and not (settings.deny or settings.read_only)
        self._rules = [(NamePatterns(rule.tool), rule) for rule in settings.rules]
        self._has_builtins = allow is None
        self._grants = NamePatterns([*(allow or ()), *settings.ask])
        self._deny, self._ask = NamePatterns(settings.deny), NamePatterns(settings.ask)
        self._allowed: WeakKeyDictionary[ToolMap, ToolMap] = WeakKeyDictionary()
        self._for_episodes: dict[tuple[str, ...], Policy] = {}

    def for_episode(self, allow: tuple[str, ...]) -> "Policy":
        """This policy, narrowed to the tools that an episode's task allows."""
        if allow not in self._for_episodes:
            if len(self._for_episodes) > _MAX_EPISODE_POLICIES:
                self._for_episodes.clear()
            self._for_episodes[allow] = _EpisodePolicy(self.settings, self._agent, allow)
        return self._for_episodes[allow]

    def allowed_tools(self, tools: ToolMap, *, on_own_route: bool = False) -> ToolMap:
        """`on_own_route` is true for the tools of /mcp/<server>."""
        if self.is_unrestricted:
            return tools
        if (allowed := self._allowed.get(tools)) is None:
            allowed = ToolMap(pair for pair in self._candidates(tools) if self.permits(pair[1], on_own_route))
            self._allowed[tools] = allowed
        return allowed

    def allowed_if_quick(self, tools: ToolMap, on_own_route: bool) -> ToolMap | None:
        """None if `allowed_tools` would take too long for the event loop."""
        if (allowed := self._allowed.get(tools)) is not None:
            return allowed
        parts = self._grantable_parts(tools)
        count = len(tools) if parts is None else sum(len(part.tools) for part in parts)
        return self.allowed_tools(tools, on_own_route=on_own_route) if count <= MANY_TOOLS else None

    def _grantable_parts(self, tools: ToolMap) -> list[ListedTools] | None:
        """The parts that their prefix alone does not rule out. None if that rules out nothing."""
        parts = [part for part in tools.parts if not part.are_prefixed or self._could_grant(part.server)]
        return parts if len(parts) < len(tools.parts) else None

    def _candidates(self, tools: ToolMap) -> Iterable[tuple[str, Tool]]:
        if (parts := self._grantable_parts(tools)) is None:
            return tools.items()
        return [(name, tool) for part in parts for name, tool in part.tools.items() if tools[name] is tool]

    def needs_approval(self, tool: Tool) -> bool:
        if tool.traits.ignores_ask_patterns:
            return tool.name in self._ask.written
        return self._ask.match(every_name(tool))

    def rules_for(self, tool: Tool) -> list[Rule]:
        """A tool that only leads to others must be named exactly, since the rules see the call that it makes."""
        if tool.traits.is_entry_point or tool.traits.logs_in:
            return [rule for _, rule in self._rules if tool.name in rule.tool]
        return [rule for patterns, rule in self._rules if patterns.match(every_name(tool))]

    def may_need_approval(self, tool: Tool) -> bool:
        return self.needs_approval(tool) or any(rule.then == "ask" for rule in self.rules_for(tool))

    def can_see(self, server_catalog: ServerCatalog) -> bool:
        """Whether the agent gets the server's resources, prompts and instructions."""
        if not self.knows_of(server_catalog.server):
            return False
        if self.is_unrestricted:
            return True
        if server_catalog.tools:
            return bool(self.allowed_tools(server_catalog.tools, on_own_route=True))
        server, prefix = server_catalog.server, f"{server_prefix(server_catalog.server.label)}_"
        if self._deny.match([prefix + _ANY_TOOL, f"{server.label}_{_ANY_TOOL}"]):
            return False
        if self._is_granted_by_default(server):
            return True
        is_known = server.listing.definitions is not None and not server_catalog.is_pending
        return self._grants.match([prefix + _ANY_TOOL]) if is_known else self._grants.could_match(prefix)

    def has_full_use_of(self, server_catalog: ServerCatalog) -> bool:
        """Whether the agent may call every one of the server's tools, with no approval and no rule."""
        tools = server_catalog.tools
        allowed = self.allowed_tools(tools, on_own_route=True)
        has_conditions = any(self.needs_approval(tool) or self.rules_for(tool) for tool in tools.values())
        is_unlimited = len(allowed) == len(tools) and not (has_conditions or self.settings.read_only)
        if (server_catalog.is_pending or server_catalog.server.listing.is_placeholder) and not self.is_unrestricted:
            return False  # its real tools are not known
        any_tool = [f"{server_prefix(server_catalog.server.label)}_{_ANY_TOOL}"]
        return self.can_see(server_catalog) and is_unlimited and not self._ask.match(any_tool)

    def knows_of(self, server: Server) -> bool:
        return server.entry.private_to in (None, self._agent)

    def may_reach(self, server: Server) -> bool:
        """Whether a tool of this server, if it came to have one, could be used."""
        return self.knows_of(server) and self._could_grant(server)

    def _could_grant(self, server: Server) -> bool:
        is_granted = self._is_granted_by_default(server) or self._grants.could_match(f"{server_prefix(server.label)}_")
        has_entry_point = any(each.is_entry_point for each in server.tool_traits.values())
        return is_granted or has_entry_point

    def _is_granted_by_default(self, server: Server) -> bool:
        """Whether the agent gets the server's tools without an `allow` pattern for them."""
        if added := server.entry.addition:
            return added.agent == self._agent or (added.is_shared and self._has_builtins)
        return self._has_builtins and server.entry.settings.builtin_name is not None

    def permits(self, tool: Tool, on_own_route: bool) -> bool:
        server = tool.server
        if self._deny.match(every_name(tool)):
            return False
        if tool.traits.logs_in:
            return self.may_reach(server)
        if self.settings.read_only and not (tool.is_read_only or tool.traits.is_entry_point):
            return False
        if tool.traits.is_entry_point and (on_own_route or server.entry.implied):
            return True
        if self._is_granted_by_default(server) and not tool.traits.needs_explicit_grant:
            return True
        return self._grants.match(tool.aliases)


class _EpisodePolicy(Policy):
    """An episode has nobody to ask, and may not add or remove servers, which its agent's other episodes would see."""

    def __init__(self, settings: AgentSettings, agent: str | None, allow: tuple[str, ...]) -> None:
        super().__init__(settings, agent)
        self.is_unrestricted = False
        self._of_task = Policy(AgentSettings(allow=list(allow)), agent)

    def can_see(self, server_catalog: ServerCatalog) -> bool:
        return super().can_see(server_catalog) and self._of_task.can_see(server_catalog)

    def permits(self, tool: Tool, on_own_route: bool) -> bool:
        manages_servers = tool.traits.is_meta_tool and not tool.traits.is_entry_point
        if manages_servers or tool.traits.waits_for_person:
            return False
        is_in_task = (tool.traits.is_entry_point and on_own_route) or self._of_task._grants.match(tool.aliases)
        return is_in_task and super().permits(tool, on_own_route)


def every_name(tool: Tool) -> list[str]:
    """The names that `deny` and `ask` match. `allow` matches fewer, or `files_*` would grant a server `files_old`."""
    return [
        *tool.aliases,
        f"{tool.server.label}_{tool.upstream_name}",
        f"{tool.server.label}_{tool.definition['name']}",
    ]


class Policies:
    """Every agent's policy, as the manifest now has it."""

    def __init__(self) -> None:
        self._build({}, frozenset())

    def configure(self, written: Mapping[str, AgentSettings], authors: frozenset[str]) -> None:
        """`written` is the manifest's `agents`, and `authors` are the agents that have added a server."""
        if written != self.written or authors != self._authors:
            self._build(written, authors)

    def _build(self, written: Mapping[str, AgentSettings], authors: frozenset[str]) -> None:
        self.written, self._authors = written, authors
        self._others = Policy(written.get("*", AgentSettings()))
        by_agent = dict.fromkeys(authors, self._others.settings)
        by_agent[DEFAULT_AGENT] = AgentSettings()
        # Sign-in puts an e-mail address in lower case, and a policy must not be lost to a capital.
        by_agent |= {agent_name(name.lower()): each for name, each in written.items() if "@" in name}
        by_agent |= {agent_name(name): each for name, each in written.items() if name != "*"}
        self._named = {agent: Policy(settings, agent) for agent, settings in by_agent.items()}

    def of(self, agent: str) -> Policy:
        return self._named.get(agent, self._others)

"""The part of the catalog that one caller can see."""

from collections.abc import Mapping

from toolscore.common.threads import in_turn
from toolscore.gateway.auth.policy import Policies, Policy
from toolscore.gateway.identity import Identity
from toolscore.registry.catalog import Catalog
from toolscore.registry.server_catalog import ServerCatalog
from toolscore.registry.tool import Prompt, Tool, ToolMap

_NO_TOOLS = ToolMap()


class CallerView:
    """The catalog, filtered by a caller's policy and by the route that the caller came in on.

    On /mcp, `route` is None and the tools of all servers have prefixed names. On /mcp/<server>, `route` is that
    server, and its tools have their own names. Nothing is copied, so a view stays right after a reload.
    """

    __slots__ = ("_catalog", "_policies", "agent", "identity", "is_in_cell", "owner", "route", "trace_headers")

    def __init__(
        self,
        catalog: Catalog,
        policies: Policies,
        identity: Identity,
        route: str | None = None,
        trace_headers: Mapping[str, str] = {},
        is_in_cell: bool = False,
    ) -> None:
        self.identity = identity
        self.agent = identity.agent
        self.owner = identity.owner
        self.route = route
        self.trace_headers = trace_headers
        self.is_in_cell = is_in_cell  # the caller is code that the agent runs
        self._catalog = catalog
        self._policies = policies

    @property
    def policy(self) -> Policy:
        policy, episode_tools = self._policies.of(self.agent), self.identity.episode_tools
        return policy if episode_tools is None else policy.for_episode(episode_tools)

    @property
    def tools(self) -> ToolMap:
        """The tools that the caller may use, by their names on its route."""
        return self.policy.allowed_tools(self.tools_before_policy(), on_own_route=self.route is not None)

    @property
    def ready_tools(self) -> ToolMap | None:
        """None if the policy has yet to be applied to very many tools. `load_tools` does that."""
        policy, tools = self.policy, self.tools_before_policy()
        return tools if policy.is_unrestricted else policy.allowed_if_quick(tools, self.route is not None)

    async def load_tools(self) -> ToolMap:
        """`tools`, worked out in a thread if need be. After this, `tools` and `catalogs` are quick too."""

        def apply(policy: Policy, own: ToolMap, by_server: list[ToolMap]) -> None:
            for tools in by_server:
                policy.allowed_tools(tools, on_own_route=True)
            policy.allowed_tools(own, on_own_route=self.route is not None)

        while (tools := self.ready_tools) is None:  # the tools or the policy may change meanwhile
            by_server = [] if self.route else [each.tools for each in self._catalog.servers_of(self.agent).values()]
            await in_turn(self.agent, apply, self.policy, self.tools_before_policy(), by_server)
        return tools

    def tool_named(self, name: str) -> Tool | None:
        """Like `tools.get`, but always quick."""
        if (tools := self.ready_tools) is not None:
            return tools.get(name)
        tool = self.tools_before_policy().get(name)
        return tool if tool and self.policy.permits(tool, self.route is not None) else None

    def tools_before_policy(self) -> ToolMap:
        if self.route is None:
            return self._catalog.tools_of(self.agent)
        server_catalog = self._catalog.servers_of(self.agent).get(self.route)
        if server_catalog and server_catalog.server.entry.private_to in (None, self.agent):
            return server_catalog.tools
        return _NO_TOOLS

    def catalogs(self) -> list[ServerCatalog]:
        """The catalog of each server that the caller can see."""
        policy, by_server = self.policy, self._catalog.servers_of(self.agent)
        return [each for name, each in by_server.items() if self.route in (None, name) and policy.can_see(each)]

    def prompts(self) -> dict[str, Prompt]:
        if self.route is None:
            return {prompt.name: prompt for each in self.catalogs() for prompt in each.prompts.values()}
        return next((each.prompts for each in self.catalogs()), {})

    def with_all_servers(self) -> "CallerView":
        """What the same caller sees on /mcp."""
        return CallerView(self._catalog, self._policies, self.identity, None, self.trace_headers, self.is_in_cell)

    def from_cell(self) -> "CallerView":
        """What code that the caller runs sees on /mcp."""
        return CallerView(self._catalog, self._policies, self.identity, None, self.trace_headers, is_in_cell=True)

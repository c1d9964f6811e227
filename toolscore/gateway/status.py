"""What `toolscore status`, `toolscore scores` and the admin routes report."""

from collections.abc import Collection, Mapping, Sequence

from toolscore.common.errors import Failure
from toolscore.common.text import did_you_mean
from toolscore.common.threads import in_turn
from toolscore.gateway.auth.policy import Policies
from toolscore.gateway.auth.policy_warnings import policy_warnings
from toolscore.gateway.middleware.circuit_breaker import CircuitBreakerMiddleware
from toolscore.manifest.errors import ManifestProblem
from toolscore.manifest.loader import Manifest
from toolscore.manifest.schema.agents import agent_name
from toolscore.protocol.messages import JsonObject
from toolscore.records.recorder import Recorder
from toolscore.registry.catalog import Catalog
from toolscore.registry.names import could_belong_to
from toolscore.registry.server_catalog import ServerCatalog
from toolscore.sandbox.path_warnings import path_warnings
from toolscore.store.agents import AgentStore
from toolscore.store.home import DEFAULT_AGENT
from toolscore.upstream.manager import ServerManager
from toolscore.upstream.server import ServerState


class StatusReport:
    """Describes the state of the servers, the tools' scores, and what is doubtful in the manifest."""

    def __init__(
        self,
        catalog: Catalog,
        servers: ServerManager,
        policies: Policies,
        circuit_breaker: CircuitBreakerMiddleware,
        recorder: Recorder,
        agents: AgentStore,
    ) -> None:
        self.rejected_edit: Sequence[ManifestProblem] = ()  # why the manifest on disk is not the one being served
        self.path_warnings: dict[str, list[str]] = {}  # by server
        self._catalog = catalog
        self._servers = servers
        self._policies = policies
        self._circuit_breaker = circuit_breaker
        self._recorder = recorder
        self._agents = agents
        self._admits_strangers: list[str] = []  # the manifest's keys by which someone with no key can get in
        self._unpinned: list[str] = []

    def configure(self, manifest: Manifest, unpinned: list[str]) -> None:
        """`unpinned` names the third-party servers that the lock file lacks."""
        jwt, sign_in = manifest.settings.jwt, manifest.settings.sign_in
        self._admits_strangers = ["jwt"] * bool(jwt) + ["signIn.oidc"] * bool(sign_in and sign_in.oidc)
        self._unpinned = unpinned
        self.path_warnings = {name: path_warnings(manifest, entry) for name, entry in manifest.servers.items()}

    def note_edit(self, problems: Sequence[ManifestProblem]) -> None:
        """An edit with no problems was applied, and one with problems was rejected."""
        self.rejected_edit = problems

    def servers(self) -> list[JsonObject]:
        """A server that the manifest only implies, such as that of the hooks, is listed only while it is failing."""
        named = [
            each for each in self._catalog.by_server.values() if each.server.entry.implied is None or each.server.fault
        ]
        enabled = [self._server_status(each) for each in named]
        disabled = [
            _blank_status(name, entry.kind, ServerState.DISABLED) for name, entry in self._servers.disabled.items()
        ]
        return enabled + disabled

    async def scores(self, agent: str | None, *, without_timeout: bool = False) -> list[JsonObject]:
        """Every tool's score, with the reasons for it."""
        await self._servers.wait_for_lists(self._servers.by_name.values(), without_timeout=without_timeout)
        await self._recorder.flush()
        await self._recorder.scores.refresh()
        tools = [tool for tool in self._catalog.all_tools.values() if not tool.withheld]
        return await in_turn("the scores", self._recorder.scores.snapshot().explained, tools, agent)

    def manifest_warnings(self) -> list[str]:
        """Where the manifest may protect less than its author thinks. This blocks."""
        try:
            agents = {DEFAULT_AGENT, *(each.name for each in self._agents.list())}
        except Failure as failure:
            return [str(failure)]
        unpinned = [
            f"{name} is not in mcp_tools.json, so its tools are not pinned. `toolscore sync` adds it."
            for name in self._unpinned
        ]
        unknown = self._unknown_agents(self._policies.written, agents)
        return self._unnamed_people() + unknown + self.misspellings() + unpinned

    def misspellings(self) -> list[str]:
        return policy_warnings(self._policies.written, self._catalog.known_tools(), self._catalog.by_server)

    def _unnamed_people(self) -> list[str]:
        others = self._policies.written.get("*")
        if others and others.allow is not None:
            return []
        return [
            f"{key}: anyone whom the provider lets in can use the built-in tools, such as shell_run, even if the "
            'manifest does not name them. To prevent that, put "*": {"allow": []} under "agents".'
            for key in self._admits_strangers
        ]

    def _unknown_agents(self, policies: Mapping[str, object], agents: set[str]) -> list[str]:
        without_policy = agents - set(map(agent_name, policies))
        warnings = []
        for name in policies:
            if name == "*" or agent_name(name) in agents or ("@" in name and agent_name(name.lower()) in agents):
                continue
            hint = did_you_mean(name, without_policy)
            if hint or not self._admits_strangers:  # such an agent exists only after its first request
                warnings.append(f"agents.{name}: there is no such agent.{hint or ' `toolscore agents add` makes one.'}")
        return warnings

    def _server_status(self, catalog: ServerCatalog) -> JsonObject:
        server = catalog.server
        is_listed = server.listing.definitions is not None and not catalog.is_pending
        tools: Collection[str] = catalog.tools.names_served
        if server.entry.is_per_agent:  # its agents may be shown more
            tools = set(tools) | {
                each.definition["name"]
                for each in self._catalog.all_tools.values()
                if each.server.name == server.name and not each.withheld
            }
        status = server.status()
        warnings = [
            *server.listing.problems,
            *self.path_warnings.get(server.name, ()),
            *catalog.warnings,
            *self._missing_fallbacks(catalog),
            *self._circuit_breaker.warnings(server),
        ]
        return {
            **_blank_status(server.name, server.entry.kind, status.state),
            "tools": len(tools) if is_listed or tools else None,
            "prompts": len(catalog.prompts) if is_listed else None,
            "eras": [era.value for era in status.eras],
            "pids": list(status.pids),
            "restarts": status.restarts,
            "error": server.entry.redact(str(server.fault)) if server.fault else None,
            "warnings": [server.entry.redact(each) for each in warnings],
            "changes": {name: lines for each in server.variants for name, lines in each.listing.changes.items()},
            "inner": server.is_in_process,
        }

    def _missing_fallbacks(self, catalog: ServerCatalog) -> list[str]:
        known = self._catalog.tools
        unlisted = [
            each
            for each in self._servers.by_name.values()
            if each.listing.definitions is None or each.entry.is_per_agent or each.listing.catalog_build
        ]
        return [
            f'the fallback of "{own_name}" is "{name}", and there is no such tool.{did_you_mean(name, known)}'
            for own_name, tool in catalog.with_fallbacks.items()
            for name in tool.fallbacks
            if name not in known and name not in catalog.tools
            if not any(could_belong_to(each.name, name) for each in unlisted)
        ]


def _blank_status(name: str, kind: str, state: ServerState) -> JsonObject:
    return {
        "name": name,
        "kind": kind,
        "state": state.value,
        "tools": None,
        "prompts": None,
        "eras": [],
        "pids": [],
        "restarts": 0,
        "error": None,
        "warnings": [],
        "changes": {},
        "inner": False,
    }

"""Making a report on the calls that went through this gateway's manifest."""

from dataclasses import replace
from fnmatch import fnmatchcase

from toolscore.common.text import did_you_mean, shorten
from toolscore.common.threads import in_turn
from toolscore.gateway.auth.policy import Policies
from toolscore.manifest.schema.agents import agent_name
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.messages import JsonObject
from toolscore.records.recorder import Recorder
from toolscore.records.report.findings import Report, ReportScope
from toolscore.registry.catalog import Catalog
from toolscore.registry.tool import Tool
from toolscore.store.history import CallFilter
from toolscore.store.record import Outcome
from toolscore.store.store import Store
from toolscore.store.summaries import CallSummaries
from toolscore.upstream.manager import ServerManager


class Reports:
    """Joins what the store knows of past calls with what the catalog knows of today's tools."""

    def __init__(
        self, store: Store, recorder: Recorder, catalog: Catalog, servers: ServerManager, policies: Policies
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._catalog = catalog
        self._servers = servers
        self._policies = policies

    async def make(self, wanted: CallFilter, limit: int, *, without_timeout: bool) -> JsonObject:
        await self._servers.wait_for_lists(self._servers.by_name.values(), without_timeout=without_timeout)
        everything = self._catalog.all_tools.values()
        forwarders = [tool.name for tool in everything if tool.traits.forwards_call]
        scope = ReportScope(wanted, self._recorder.source.paths, self._tools(wanted), self._catalog.tools, limit)
        report = await in_turn("the report", self._build, scope, forwarders)
        if not (scope.tools or report["totals"]["calls"]):
            report["note"] = self._why_empty(wanted)
        return {**report, "serverErrors": self._server_errors(wanted)}

    def _build(self, scope: ReportScope, forwarders: list[str]) -> JsonObject:
        history, server = self._store.history, scope.wanted.server

        def summaries(wanted: CallFilter) -> CallSummaries:
            condition = history.condition(replace(wanted, server=None), scope.manifests)
            if server is not None:  # A call of a tool that does not exist has no server, but begins with its name.
                in_vain = CallFilter(tool=f"{server_prefix(server)}_*", outcome=Outcome.UNKNOWN_TOOL)
                condition &= history.condition(CallFilter(server=server)) | history.condition(in_vain)
            return CallSummaries(self._store.database, condition, forwarders)

        return Report(summaries(scope.wanted), summaries(replace(scope.wanted, since=None)), scope).build()

    def _tools(self, wanted: CallFilter) -> dict[str, Tool]:
        tools = self._catalog.all_tools
        if wanted.agent and not {"*", "?"} & set(wanted.agent):
            agent = agent_name(wanted.agent)
            tools = self._policies.of(agent).allowed_tools(self._catalog.tools_of(agent), on_own_route=False)
        return {
            tool.name: tool
            for tool in tools.values()
            if not tool.withheld and _fits(tool.name, wanted.tool) and _fits(tool.server.label, wanted.server)
        }

    def _server_errors(self, wanted: CallFilter) -> list[JsonObject]:
        """The servers that are down now, whether or not anybody has called them."""
        if wanted.tool or wanted.until:
            return []
        down = [each for each in self._servers.by_name.values() if each.fault and _fits(each.label, wanted.server)]
        return [{"server": each.name, "error": each.entry.redact(str(each.fault))} for each in down]

    def _why_empty(self, wanted: CallFilter) -> str | None:
        name = wanted.tool or wanted.server
        if not name or name in self._servers.by_name or name in self._catalog.tools:
            return None
        hint = did_you_mean(name, [*self._servers.by_name, *self._catalog.tools])
        return f'No tool or server is named "{shorten(name, 200)}", and no call of one was recorded then.{hint}'


def _fits(name: str, pattern: str | None) -> bool:
    return pattern is None or fnmatchcase(name, pattern.replace("[", "[[]"))

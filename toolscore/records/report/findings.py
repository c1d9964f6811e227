"""Turning summaries of calls into the report's findings."""

import itertools
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from toolscore.common.text import iso_time, nearest_name
from toolscore.protocol.messages import JsonObject
from toolscore.records.report import next_steps
from toolscore.records.tokens import tokens_in
from toolscore.registry.schemas import properties_of
from toolscore.registry.scores.failing import CLEAN_CALLS, RECENT_CALLS, is_failing
from toolscore.registry.tool import Tool
from toolscore.store.history import CallFilter, Row
from toolscore.store.record import Outcome
from toolscore.store.summaries import FAILURE_OUTCOMES, CallSummaries

MAX_POINTS = 100
MAX_NAMES = 50  # of one server's unused tools
_ARGUMENT_SETS = 1000
_STEPS = (10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400)


@dataclass(frozen=True)
class ReportScope:
    """The calls and the tools that a report is about. `wanted.since` is set."""

    wanted: CallFilter
    manifests: Sequence[str]
    tools: Mapping[str, Tool]  # those that match, by name
    all_names: Collection[str]
    limit: int


class Report:
    """Builds one report. This blocks. `with_earlier` also covers the calls from before the period."""

    def __init__(self, summaries: CallSummaries, with_earlier: CallSummaries, scope: ReportScope) -> None:
        self._summaries = summaries
        self._with_earlier = with_earlier
        self._scope = scope
        self._since = scope.wanted.since or 0.0
        self._until = min(scope.wanted.until or math.inf, time.time())
        self._omitted: dict[str, int] = {}
        self._definition_tokens = {name: _definition_tokens(tool) for name, tool in scope.tools.items()}

    def build(self) -> JsonObject:
        series, by_tool = self._series(), self._summaries.by_tool()
        sums = ("calls", "failures", "mistakes", "seconds", "resultTokens")
        totals = {name: round(sum(point[name] for point in series["points"]), 3) for name in sums}
        return {
            "since": iso_time(self._since),
            "until": iso_time(self._until),
            "totals": {
                **totals,
                "definitionTokens": sum(self._definition_tokens.values()),
                "tools": len(self._scope.tools),
            },
            "filter": self._filter(tool=self._scope.wanted.tool, server=self._scope.wanted.server),
            **self._failures(),
            "mistakes": self._mistakes(),
            "missingTools": self._missing_tools(),
            "missingArguments": self._missing_arguments(),
            "costs": self._costs(by_tool),
            "unused": self._unused({row.tool for row in by_tool}),
            "series": series,
            "omitted": self._omitted,
        }

    def _failures(self) -> JsonObject:
        spells = _spells(self._summaries)
        failing = self._first("failing", [each for each in spells if _fails_now(each[0])])
        if failing and (self._with_earlier.first_start() or math.inf) < self._since:  # They may have begun earlier.
            failing = _spells(self._with_earlier.of_tools([each[0].tool for each in failing]))
        recovered = self._first("recovered", [each for each in spells if not _fails_now(each[0])])
        errors = self._summaries.errors_at(row.example for spell in failing + recovered for row in spell)
        return {
            "failing": [self._spell(each, errors) for each in failing],
            "recovered": [self._spell(each, errors) for each in recovered],
        }

    def _spell(self, rows: list[Row], texts: Mapping[int, str | None]) -> JsonObject:
        main = rows[0]
        errors = [
            {
                "error": _error(row, texts),
                "count": row.calls,
                "since": iso_time(row.first),
                "last": iso_time(row.last),
                "filter": self._filter(tool=row.tool, outcome=row.outcome, shape=row.shape, since=row.first),
            }
            for row in rows
        ]
        if _fails_now(main):
            next_step = next_steps.for_failures(main.server, main.outcome, _error(main, texts))
        else:
            next_step = next_steps.for_recovery(main.server)
        has_one_outcome = sum(row.calls for row in rows if row.outcome == main.outcome) == main.spell_failures
        outcome = main.outcome if has_one_outcome else ",".join(FAILURE_OUTCOMES)
        return {
            "tool": main.tool,
            "server": main.server,
            "since": iso_time(main.spell_first),
            "last": iso_time(main.spell_last),
            "failures": int(main.spell_failures),
            "calls": main.spell_oldest,
            "successesSince": main.spell_newest - 1,
            "errors": errors,
            "filter": self._filter(tool=main.tool, outcome=outcome, since=main.spell_first),
            "nextStep": next_step,
        }

    def _mistakes(self) -> list[JsonObject]:
        rows = self._noting_omitted("mistakes", self._summaries.mistakes(self._scope.limit))
        texts = self._summaries.errors_at(row.example for row in rows)
        return [
            {
                "tool": row.tool,
                "server": row.server,
                "error": _error(row, texts),
                **_frequency(row),
                "filter": self._filter(tool=row.tool, outcome=row.outcome, shape=row.shape),
                "nextStep": next_steps.for_mistake(row.outcome, runs_callers_code=self._runs_callers_code(row.tool)),
            }
            for row in rows
        ]

    def _runs_callers_code(self, name: str) -> bool:
        tool = self._scope.tools.get(name)
        return tool is not None and tool.server.entry.settings.runs_callers_code

    def _missing_tools(self) -> list[JsonObject]:
        rows = self._noting_omitted("missingTools", self._summaries.unknown_tools(self._scope.limit))
        texts = self._summaries.errors_at(row.example for row in rows)
        return [
            {
                "tool": row.tool,
                **_frequency(row),
                "filter": self._filter(tool=row.tool, outcome=Outcome.UNKNOWN_TOOL),
                "nextStep": next_steps.for_missing_tool(_error(row, texts), exists=row.tool in self._scope.all_names),
            }
            for row in rows
        ]

    def _missing_arguments(self) -> list[JsonObject]:
        by_name: dict[tuple[str, str], list[Row]] = {}
        for row in self._summaries.unknown_arguments(_ARGUMENT_SETS):
            for name in row.unknown_arguments.split("\n"):
                by_name.setdefault((row.tool, name), []).append(row)
        findings = []
        commonest = sorted(by_name.items(), key=lambda item: -sum(row.calls for row in item[1]))
        for (tool, name), rows in self._first("missingArguments", commonest):
            known = (
                properties_of(self._scope.tools[tool].definition["inputSchema"]) if tool in self._scope.tools else {}
            )
            error = self._summaries.errors_at([rows[0].example]).get(rows[0].example) or ""
            meant = next_steps.suggestion_in(error, name) or nearest_name(name, known)
            findings.append(
                {
                    "tool": tool,
                    "server": rows[0].server,
                    "argument": name,
                    "count": sum(row.calls for row in rows),
                    "agents": max(row.agents for row in rows),  # at least so many
                    "last": iso_time(max(row.last for row in rows)),
                    "filter": self._filter(tool=tool, argument=name),
                    "nextStep": next_steps.for_missing_argument(meant, was_ignored=any(row.ignored for row in rows)),
                }
            )
        return findings

    def _costs(self, by_tool: list[Row]) -> list[JsonObject]:
        """The dearest first, by their share of all tokens or of all time, whichever is larger."""
        tools = self._scope.tools
        rows = [row for row in by_tool if not (row.tool in tools and tools[row.tool].traits.forwards_call)]
        tokens, seconds = sum(row.tokens for row in rows) or 1, sum(row.seconds for row in rows) or 1
        rows.sort(key=lambda row: -max(row.tokens / tokens, row.seconds / seconds))
        return [self._cost(row) for row in self._first("costs", rows)]

    def _cost(self, row: Row) -> JsonObject:
        definition_tokens = self._definition_tokens.get(row.tool, 0)
        return {
            "tool": row.tool,
            "server": row.server,
            "calls": row.calls,
            "seconds": round(row.seconds, 3),
            "meanMs": round(1000 * row.seconds / row.calls, 1),
            "definitionTokens": definition_tokens,
            "resultTokens": row.tokens,
            "meanResultTokens": round(row.tokens / row.calls),
            "filter": self._filter(tool=row.tool),
            "nextStep": next_steps.for_cost(row.seconds / row.calls, row.tokens / row.calls, definition_tokens),
        }

    def _unused(self, used: set[str]) -> list[JsonObject]:
        by_server: dict[str, list[str]] = {}
        for name, tool in self._scope.tools.items():
            if not tool.traits.is_meta_tool:  # The registry's few tools are how agents do without the others.
                by_server.setdefault(tool.server.label, []).append(name)
        findings: list[JsonObject] = []
        for server, names in by_server.items():
            if unused := [name for name in names if name not in used]:
                is_whole_server = len(unused) == len(names) and self._scope.wanted.tool is None
                findings.append(
                    {
                        "server": server,
                        "count": len(unused),
                        "tools": unused[:MAX_NAMES],
                        "definitionTokens": sum(self._definition_tokens[name] for name in unused),
                        "nextStep": next_steps.for_unused(is_whole_server=is_whole_server),
                    }
                )
        return self._first("unused", sorted(findings, key=lambda each: -each["definitionTokens"]))

    def _series(self) -> JsonObject:
        """It begins at the first call, so that a new gateway's charts are not all empty."""
        first = self._summaries.first_start()
        if first is None:
            return {"stepSeconds": _STEPS[0], "points": []}
        span = max(self._until - first, 0)
        step = next((each for each in _STEPS if span / each < MAX_POINTS), 86400 * math.ceil(span / 86400 / MAX_POINTS))
        start = first // step * step
        rows = {row.index: row for row in self._summaries.by_time(start, step)}
        steps = max([int((self._until - start) // step), *rows]) + 1
        return {"stepSeconds": step, "points": [_point(start + each * step, rows.get(each)) for each in range(steps)]}

    def _filter(self, **narrower: object) -> JsonObject:
        """The query for the calls behind a finding."""
        wanted = self._scope.wanted
        query = {"agent": wanted.agent, "since": wanted.since, "until": wanted.until, **narrower}
        return {"manifest": self._scope.manifests, **{name: each for name, each in query.items() if each is not None}}

    def _first(self, section: str, items: list[Row]) -> list[Row]:
        if len(items) > self._scope.limit:
            self._omitted[section] = len(items) - self._scope.limit
        return items[: self._scope.limit]

    def _noting_omitted(self, section: str, rows: list[Row]) -> list[Row]:
        if rows and rows[0].groups > len(rows):
            self._omitted[section] = rows[0].groups - len(rows)
        return rows


def _definition_tokens(tool: Tool) -> int:
    """Of the parts that a client shows its model."""
    definition = tool.definition
    shown = {"name": tool.name, "description": definition.get("description"), "parameters": definition["inputSchema"]}
    return tokens_in(shown)


def _spells(summaries: CallSummaries) -> list[list[Row]]:
    """Each tool's latest spell of failures, the longest first."""
    rows = summaries.latest_spells(CLEAN_CALLS, RECENT_CALLS)
    spells = [list(own) for _, own in itertools.groupby(rows, key=lambda row: row.tool)]
    return sorted(spells, key=lambda spell: (-spell[0].spell_failures, -spell[0].spell_last))


def _fails_now(row: Row) -> bool:
    return is_failing(row.spell_newest - 1, row.spell_recent)


def _error(row: Row, texts: Mapping[int, str | None]) -> str:
    """Errors are not kept if `records.payloads` is off."""
    return texts.get(row.example) or str(row.outcome).replace("_", " ")


def _frequency(row: Row) -> JsonObject:
    return {"count": row.calls, "agents": row.agents, "last": iso_time(row.last)}


def _point(start: float, row: Row | None) -> JsonObject:
    if row is None:
        return {"start": iso_time(start), "calls": 0, "failures": 0, "mistakes": 0, "seconds": 0, "resultTokens": 0}
    counts = {"calls": row.calls, "failures": row.failures, "mistakes": row.mistakes}
    return {"start": iso_time(start), **counts, "seconds": round(row.seconds, 3), "resultTokens": row.tokens}

"""Reading stored calls and runs."""

import json
import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from types import SimpleNamespace
from typing import Any, TypeAlias

import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.engine import Engine
from toolscore.manifest.schema.agents import agent_name
from toolscore.store.database import RECORDS
from toolscore.store.payload_files import FIELDS, PayloadFiles
from toolscore.store.portions import portions
from toolscore.store.record import NOT_FAILED
from toolscore.store.tables import calls, payloads, run_toolsets, runs, sources, toolsets

Row: TypeAlias = Any
RunPlace: TypeAlias = tuple[float, str, str]  # when a run began, its agent and its label

_IDS_AT_ONCE = 1000
_SMALL_METADATA_BYTES = 1000
_GLOB_TO_LIKE = str.maketrans({"*": "%", "?": "_", "%": "\\%", "_": "\\_", "\\": "\\\\"})
_METADATA_COLUMNS = [column for column in calls.c if column.name not in ("arguments", "result")]
_WITHOUT_PAYLOADS = sa.select(*_METADATA_COLUMNS, sa.null().label("arguments"), sa.null().label("result"))
_WITH_PAYLOADS = sa.select(
    *_METADATA_COLUMNS,
    sa.func.coalesce(calls.c.arguments, payloads.c.arguments).label("arguments"),
    sa.func.coalesce(calls.c.result, payloads.c.result).label("result"),
    payloads.c.is_in_file,
).outerjoin_from(calls, payloads, calls.c.id == payloads.c.call)
_RUN_PLACE = (runs.c.started, runs.c.agent, runs.c.label)
_METADATA_SIZE = sa.func.coalesce(sa.func.length(runs.c.details), 0)
_RUNS = sa.select(
    *(column for column in runs.c if column.name != "details"),
    sa.case((_METADATA_SIZE <= _SMALL_METADATA_BYTES, runs.c.details)).label("details"),
    _METADATA_SIZE.label("size"),
)


@dataclass(frozen=True)
class CallFilter:
    """Which calls to list. Each text field is a name, or a pattern with * and ?."""

    agent: str | None = None
    workspace: str | None = None
    run: str | None = None
    server: str | None = None
    tool: str | None = None
    outcome: str | None = None
    failed: bool = False
    since: float | None = None
    after: int | None = None  # list the first calls after this position, in place of the latest calls
    limit: int = 100
    payloads: bool = True
    before: int | None = None
    until: float | None = None
    shape: str | None = None  # of the error, exactly
    argument: str | None = None  # an unknown argument that the call passed, exactly
    search: str | None = None  # part of the tool's name or of the error, in any case


class CallHistory:
    """Queries the stored calls and runs, and creates runs."""

    def __init__(self, database: Engine, payload_files: PayloadFiles) -> None:
        self._database = database
        self._payload_files = payload_files

    def calls(self, wanted: CallFilter, manifests: Sequence[str] = ()) -> Iterator[Row]:
        """The matching calls, in the order in which they were stored. One that is deleted meanwhile is left out."""
        query = _WITH_PAYLOADS if wanted.payloads else _WITHOUT_PAYLOADS
        positions, sizes = self._positions_and_sizes(wanted, manifests)
        for portion in portions(zip(positions, sizes if wanted.payloads else repeat(0), strict=False)):
            for row in self._all(query.where(calls.c.position.in_(portion)).order_by(calls.c.position)):
                yield (wanted.payloads and self._with_file(row, FIELDS[:2])) or row

    def condition(self, wanted: CallFilter, manifests: Sequence[str] = ()) -> sa.ColumnElement[bool]:
        """What a call must meet to match, on any page."""
        conditions = [self._from_manifests(calls.c.source, manifests)]
        for name in ("agent", "workspace", "run", "server", "tool", "outcome"):
            if (pattern := getattr(wanted, name)) is not None:
                conditions.append(self._condition(name, pattern))
        if wanted.failed:
            conditions.append(calls.c.outcome.not_in(list(map(str, NOT_FAILED))))
        if wanted.since is not None:
            conditions.append(calls.c.started >= wanted.since)
        if wanted.until is not None:
            conditions.append(calls.c.started <= wanted.until)
        if wanted.shape is not None:
            conditions.append(calls.c.shape == wanted.shape)
        if wanted.argument is not None:
            lines = "\n" + calls.c.unknown_arguments + "\n"
            conditions.append(lines.contains(f"\n{wanted.argument}\n", autoescape=True))
        if wanted.search:
            conditions.append(_has_text(calls.c.tool, wanted.search) | _has_text(calls.c.error, wanted.search))
        return sa.and_(*conditions)

    def runs(
        self, pattern: str, agent: str | None = None, manifests: Sequence[str] = (), latest: int | None = None
    ) -> list[Row]:
        """The matching runs, oldest first, without large metadata. With `latest`, only those used last."""
        query = self._matching_runs(pattern, agent, manifests).order_by(runs.c.last_used.desc()).limit(latest)
        return sorted(self._all(query), key=lambda run: run.started)

    def runs_before(
        self, pattern: str, agent: str | None, manifests: Sequence[str], place: RunPlace | None, limit: int
    ) -> list[Row]:
        """The matching runs that began before this place in the list, newest first, without large metadata."""
        query = self._matching_runs(pattern, agent, manifests)
        if place:
            query = query.where(sa.tuple_(*_RUN_PLACE) < place)
        return self._all(query.order_by(*(column.desc() for column in _RUN_PLACE)).limit(limit))

    def run(self, agent: str, label: str) -> Row | None:
        """The run as it is now, with its metadata."""
        return next(iter(self._all(runs.select().where(runs.c.agent == agent, runs.c.label == label))), None)

    def with_metadata(self, listed: Iterable[Row]) -> Iterator[Row]:
        """These runs, each with its metadata however large. One that is deleted meanwhile is left out."""
        for run in listed:
            if whole := run if run.size <= _SMALL_METADATA_BYTES else self.run(run.agent, run.label):
                yield whole

    def page_of_runs(
        self, *, search: str, agent: str | None, label: str | None, offset: int, limit: int
    ) -> tuple[list[Row], int]:
        """One page of the runs whose label contains `search`, the last used first, and how many there are in all."""
        conditions = [_has_text(runs.c.label, search)]
        if agent is not None:
            conditions.append(runs.c.agent == agent_name(agent))
        if label is not None:
            conditions.append(runs.c.label == label)
        ordered = _RUNS.where(*conditions).order_by(runs.c.last_used.desc(), runs.c.agent, runs.c.label)
        [(total,)] = self._all(sa.select(sa.func.count()).select_from(runs).where(*conditions))
        return self._all(ordered.offset(offset).limit(limit)), total

    def count_by_outcome(self, run: Row) -> dict[str, int]:
        counts = sa.select(calls.c.outcome, sa.func.count()).where(_in_run(run)).group_by(calls.c.outcome)
        return dict(self._all(counts))

    def calls_of(self, run: Row, last_position: int) -> Iterator[Row]:
        """A run's calls with their payloads, in the order in which they began."""
        query = _WITH_PAYLOADS.add_columns(payloads.c.whole).where(_in_run(run) & (calls.c.position <= last_position))
        for ids in portions(self._ids_and_sizes(run, last_position)):
            for row in self._all(query.where(calls.c.id.between(ids[0], ids[-1])).order_by(calls.c.id)):
                if (whole_row := self._with_file(row, FIELDS)) is None:
                    raise Failure(
                        f"The payloads of the call {row.id} are missing from {self._payload_files.folder}. "
                        "Unless retention has just deleted the call, restore that folder from your backup."
                    )
                yield whole_row

    def count_by_tool(self, run: Row) -> list[Row]:
        """For each tool that the run called: `tool`, `calls`, and the `last` position."""
        numbers = sa.func.count().label("calls"), sa.func.max(calls.c.position).label("last")
        return self._all(sa.select(calls.c.tool, *numbers).where(_in_run(run)).group_by(calls.c.tool))

    def toolsets_of(self, run: Row) -> list[Row]:
        """The sets of tools that the run saw, oldest first. Each row has `compressed` and `is_direct`."""
        query = sa.select(toolsets.c.compressed, run_toolsets.c.is_direct)
        query = query.join_from(run_toolsets, toolsets, run_toolsets.c.toolset == toolsets.c.digest)
        of_run = (run_toolsets.c.agent == run.agent) & (run_toolsets.c.run == run.label)
        return self._all(query.where(of_run).order_by(run_toolsets.c.first_used))

    def has_run(self, agent: str, label: str) -> bool:
        return bool(self._all(sa.select(runs.c.label).where(runs.c.agent == agent, runs.c.label == label)))

    def tools_that_worked(self, agent: str, label: str) -> list[str]:
        """The tools that had a successful call in this run."""
        query = sa.select(calls.c.tool).where(calls.c.run == label, calls.c.agent == agent, calls.c.outcome == "ok")
        return [row.tool for row in self._all(query.distinct())]

    def whole_result(self, agent: str, workspace: str | None, call: str) -> bytes | None:
        """With a `workspace`, only a call that was made there is found."""
        query = sa.select(payloads.c.call.label("id"), payloads.c.whole, payloads.c.is_in_file)
        query = query.where(payloads.c.call == call, payloads.c.agent == agent)
        if workspace:
            query = query.where(sa.exists().where(calls.c.id == call, calls.c.workspace == workspace))
        found = [self._with_file(row, FIELDS) for row in self._all(query)]
        return found[0].whole if found and found[0] else None

    def automatic_runs(self, source: str, since: float) -> list[Row]:
        recent = (runs.c.last_used > since) & (runs.c.source == source) & runs.c.automatic_in.is_not(None)
        return self._all(runs.select().where(recent).order_by("last_used"))

    def join_automatic_run(self, source: str, agent: str, workspace: str, since: float, new_label: str) -> str:
        """The label of the automatic run that any replica has used in this workspace `since`, or else of a new one."""
        recent = (runs.c.last_used > since) & (runs.c.agent == agent) & (runs.c.automatic_in == workspace)
        with self._database.writing(RECORDS, 1) as connection:
            if label := connection.scalar(sa.select(runs.c.label).where(recent).order_by(runs.c.last_used.desc())):
                return str(label)
            _begin_run(connection, source=source, agent=agent, label=new_label, automatic_in=workspace)
        return new_label

    def lacks_payloads(self, run: Row) -> bool:
        bare = _in_run(run) & calls.c.arguments.is_(None) & payloads.c.call.is_(None)
        return bool(self._all(_WITH_PAYLOADS.where(bare).limit(1)))

    def describe_run(self, source: str, agent: str, label: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """Change a run's metadata, creating the run if it has no calls yet."""
        this_run = (runs.c.agent == agent) & (runs.c.label == label)
        with self._database.writing(RECORDS) as connection:
            details = change(connection.execute(sa.select(runs.c.details).where(this_run)).scalar())
            if not connection.execute(runs.update().where(this_run).values(details=details)).rowcount:
                _begin_run(connection, source=source, agent=agent, label=label, details=details)
        return details

    def _ids_and_sizes(self, run: Row, last_position: int) -> Iterator[tuple[str, int]]:
        query = sa.select(calls.c.id, calls.c.size).where(_in_run(run) & (calls.c.position <= last_position))
        last = ""
        while page := self._all(query.where(calls.c.id > last).order_by(calls.c.id).limit(_IDS_AT_ONCE)):
            yield from page
            last = page[-1].id

    def _positions_and_sizes(self, wanted: CallFilter, manifests: Sequence[str]) -> tuple[Sequence[int], Sequence[int]]:
        query = sa.select(calls.c.position, calls.c.size).where(self.condition(wanted, manifests)).limit(wanted.limit)
        if wanted.before is not None:
            query = query.where(calls.c.position < wanted.before)
        if wanted.after is not None:
            query = query.where(calls.c.position > wanted.after).order_by(calls.c.position)
        else:
            query = query.order_by(calls.c.position.desc())
        positions, sizes = array("q"), array("q")
        with self._database.reading() as connection:
            for position, size in connection.execute(query):
                positions.append(position)
                sizes.append(size)
        return (positions[::-1], sizes[::-1]) if wanted.after is None else (positions, sizes)

    def _matching_runs(self, pattern: str, agent: str | None, manifests: Sequence[str]) -> sa.Select[Any]:
        """If a run has exactly this label, it is not read as a pattern."""
        query = _RUNS.where(self._from_manifests(runs.c.source, manifests))
        if agent is not None:
            query = query.where(runs.c.agent == agent_name(agent))
        exact = query.where(runs.c.label == pattern)
        if not _has_wildcard(pattern) or self._all(exact.limit(1)):
            return exact
        return query.where(self._matches(runs.c.label, pattern))

    def _with_file(self, row: Row, fields: Sequence[str]) -> Row | None:
        """The row with these payloads filled in, if they are in a file. None if that file is missing."""
        if not row.is_in_file:
            return row
        found = self._payload_files.read(row.id, fields)
        return found and SimpleNamespace(**{**row._asdict(), **found})

    def _condition(self, column: str, pattern: str) -> sa.ColumnElement[bool]:
        if column == "outcome" and "," in pattern:
            return calls.c.outcome.in_(pattern.split(","))
        if column == "agent" and not _has_wildcard(pattern):
            return calls.c.agent == agent_name(pattern)
        if column == "run" and self._all(runs.select().where(runs.c.label == pattern).limit(1)):
            return calls.c.run == pattern  # a label may itself contain * or ?
        return self._matches(calls.c[column], pattern)

    def _matches(self, column: sa.ColumnElement[str], pattern: str) -> sa.ColumnElement[bool]:
        if not _has_wildcard(pattern):
            return column == pattern
        if self._database.is_shared:
            return column.like(pattern.translate(_GLOB_TO_LIKE))
        return column.op("GLOB", is_comparison=True)(pattern.replace("[", "[[]"))  # SQLite's LIKE ignores case

    def _from_manifests(self, source: sa.ColumnElement[str], manifests: Sequence[str]) -> sa.ColumnElement[bool]:
        if not manifests:
            return sa.true()
        rows = self._all(sources.select())
        return source.in_([row.id for row in rows if set(manifests) <= set(json.loads(row.paths))])

    def _all(self, query: sa.Executable) -> list[Row]:
        with self._database.reading() as connection:
            return list(connection.execute(query))


def _has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _has_text(column: sa.ColumnElement[str], text: str) -> sa.ColumnElement[bool]:
    """SQLite ignores the case of ASCII letters only, so the usual spellings of any other text are each tried."""
    spellings = {text} if text.isascii() else {text, text.lower(), text.upper(), text.title()}
    return sa.or_(*(column.icontains(each, autoescape=True) for each in sorted(spellings)))


def _begin_run(connection: sa.Connection, **values: object) -> None:
    now = time.time()
    connection.execute(runs.insert().values(started=now, last_used=now, calls=0, trimmed=0, **values))


def _in_run(run: Row) -> sa.ColumnElement[bool]:
    return sa.and_(calls.c.run == run.label, calls.c.agent == run.agent)

"""Grouping and adding up stored calls. The database does the work, so a million calls hold up no Python code."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.history import Row
from toolscore.store.record import FAILURES, MISTAKES, Outcome
from toolscore.store.tables import calls

ERRORS_PER_TOOL = 5
_POSITIONS_AT_ONCE = 500

FAILURE_OUTCOMES = sorted(map(str, (*FAILURES, Outcome.UNAVAILABLE)))

_is_failure = calls.c.outcome.in_(FAILURE_OUTCOMES)
_is_mistake = calls.c.outcome.in_([str(each) for each in (*MISTAKES, Outcome.UNKNOWN_TOOL)])
# A call from before store format 0009 has only its size.
_tokens = sa.func.coalesce(calls.c.tokens, (calls.c.size - 300) // 4)
_count = sa.func.count().label("calls")
_agents = sa.func.count(calls.c.agent.distinct()).label("agents")
_last = sa.func.max(calls.c.started).label("last")


def _count_if(condition: sa.ColumnElement[bool]) -> sa.Function[int]:
    return sa.func.count(sa.case((condition, 1)))


_SUMS = (
    _count,
    _count_if(_is_failure).label("failures"),
    _count_if(_is_mistake).label("mistakes"),
    sa.func.sum(calls.c.seconds).label("seconds"),
    sa.cast(sa.func.sum(_tokens), sa.BigInteger).label("tokens"),
)


class CallSummaries:
    """Summaries of the calls that meet one condition.

    `forwarders` names the tools, such as `registry_call`, whose records repeat those of the calls that they made.
    """

    def __init__(self, database: Engine, condition: sa.ColumnElement[bool], forwarders: Collection[str]) -> None:
        self._database = database
        self._any = condition
        self._own = condition & calls.c.tool.not_in(forwarders)

    def of_tools(self, tools: Collection[str]) -> "CallSummaries":
        return CallSummaries(self._database, self._any & calls.c.tool.in_(tools), ())

    def by_tool(self) -> list[Row]:
        """For each tool that exists: `tool`, `server`, `calls`, `failures`, `mistakes`, `seconds` and `tokens`."""
        query = sa.select(calls.c.tool, calls.c.server, *_SUMS).where(self._any, calls.c.server.is_not(None))
        return self._all(query.group_by(calls.c.tool, calls.c.server))

    def by_time(self, start: float, step: int) -> list[Row]:
        """The same sums for each `step` seconds. `index` counts the steps from `start`."""
        steps = (calls.c.started - start) / step
        index = sa.cast(sa.func.floor(steps) if self._database.is_shared else steps, sa.Integer).label("index")
        return self._all(sa.select(index, *_SUMS).where(self._own).group_by(sa.literal_column("1")))

    def first_start(self) -> float | None:
        start: float | None = self._all(sa.select(sa.func.min(calls.c.started)).where(self._any))[0][0]
        return start

    def mistakes(self, limit: int) -> list[Row]:
        """The commonest, by tool and shape."""
        keys = (calls.c.tool, calls.c.server, calls.c.outcome, calls.c.shape)
        query = sa.select(*keys).where(self._own, calls.c.outcome.in_([*map(str, MISTAKES)]))
        return self._commonest(query.group_by(*keys), limit)

    def unknown_tools(self, limit: int) -> list[Row]:
        query = sa.select(calls.c.tool).where(self._own, calls.c.outcome == str(Outcome.UNKNOWN_TOOL))
        return self._commonest(query.group_by(calls.c.tool), limit)

    def unknown_arguments(self, limit: int) -> list[Row]:
        """By tool and set of names. `ignored` counts the calls that succeeded all the same."""
        keys = (calls.c.tool, calls.c.server, calls.c.unknown_arguments)
        ignored = _count_if(calls.c.outcome == str(Outcome.OK)).label("ignored")
        query = sa.select(*keys, ignored).where(self._any, calls.c.unknown_arguments.is_not(None))
        return self._commonest(query.group_by(*keys), limit)

    def latest_spells(self, clean_calls: int, recent_calls: int) -> list[Row]:
        """Each tool's latest spell of failures, as a row for each of its main errors.

        A spell begins with the first failure after `clean_calls` successes in a row. `age` numbers a tool's successes
        and failures from its latest, which is 1. The columns that begin with `spell_` are about all of its errors.
        """
        failed_tools = sa.select(calls.c.tool).where(self._own, _is_failure)
        age = sa.func.row_number().over(partition_by=calls.c.tool, order_by=calls.c.started.desc())
        columns = (calls.c.tool, calls.c.server, calls.c.outcome, calls.c.shape, calls.c.started, calls.c.position)
        counts = self._own & (_is_failure | (calls.c.outcome == str(Outcome.OK)))
        numbered = sa.select(*columns, age.label("age")).where(counts, calls.c.tool.in_(failed_tools)).subquery()

        later = sa.func.lag(numbered.c.age).over(partition_by=numbered.c.tool, order_by=numbered.c.age)
        failures = sa.select(numbered, (numbered.c.age - later - 1).label("successes_after"))
        failed = failures.where(numbered.c.outcome != str(Outcome.OK)).subquery()

        clean_runs = _count_if(failed.c.successes_after >= clean_calls)
        spell_age = clean_runs.over(partition_by=failed.c.tool, order_by=failed.c.age)
        spells = sa.select(failed, spell_age.label("spell")).subquery()

        keys = (spells.c.tool, spells.c.outcome, spells.c.shape)
        by_error = sa.select(
            *keys,
            sa.func.max(spells.c.server).label("server"),
            _count,
            _count_if(spells.c.age <= recent_calls).label("recent"),
            sa.func.min(spells.c.started).label("first"),
            sa.func.max(spells.c.started).label("last"),
            sa.func.min(spells.c.age).label("newest"),
            sa.func.max(spells.c.age).label("oldest"),
            sa.func.max(spells.c.position).label("example"),
        )
        errors = by_error.where(spells.c.spell == 0).group_by(*keys).subquery()

        tool, order = errors.c.tool, (errors.c.recent.desc(), errors.c.calls.desc(), errors.c.last.desc())
        ranked = sa.select(
            errors,
            sa.func.row_number().over(partition_by=tool, order_by=order).label("rank"),
            sa.func.sum(errors.c.calls).over(partition_by=tool).label("spell_failures"),
            sa.func.sum(errors.c.recent).over(partition_by=tool).label("spell_recent"),
            sa.func.min(errors.c.first).over(partition_by=tool).label("spell_first"),
            sa.func.max(errors.c.last).over(partition_by=tool).label("spell_last"),
            sa.func.min(errors.c.newest).over(partition_by=tool).label("spell_newest"),
            sa.func.max(errors.c.oldest).over(partition_by=tool).label("spell_oldest"),
        ).subquery()
        return self._all(sa.select(ranked).where(ranked.c.rank <= ERRORS_PER_TOOL).order_by("tool", "rank"))

    def errors_at(self, positions: Iterable[int]) -> dict[int, str | None]:
        wanted = list(positions)
        errors: dict[int, str | None] = {}
        for start in range(0, len(wanted), _POSITIONS_AT_ONCE):
            some = calls.c.position.in_(wanted[start : start + _POSITIONS_AT_ONCE])
            errors |= {
                row.position: row.error for row in self._all(sa.select(calls.c.position, calls.c.error).where(some))
            }
        return errors

    def _commonest(self, grouped: sa.Select[*tuple[Row, ...]], limit: int) -> list[Row]:
        """Each row gains `calls`, `agents` and `last`.

        It also gains `example`, the position of its latest call, and `groups`, the number of rows without a limit.
        """
        example = sa.func.max(calls.c.position).label("example")
        query = grouped.add_columns(_count, _agents, _last, example, sa.func.count().over().label("groups"))
        return self._all(query.order_by(_count.desc(), _last.desc()).limit(limit))

    def _all(self, query: sa.Executable) -> list[Row]:
        with self._database.reading() as connection:
            return list(connection.execute(query))

"""Searches for tools, and the uses that they led to."""

import hashlib
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.record import Outcome
from toolscore.store.tables import calls, runs, search_uses, searches

USES_OF_A_TOOL = 20  # for each agent
MAX_USES = 10_000
LOCK_TIMEOUT_SECONDS = 1.0
_RUN_SLACK_SECONDS = 3600.0  # a run was "last used" when its last call to end began
_LOCK = "searches"


class Search(NamedTuple):
    """One search for tools."""

    id: str  # sorts by time, among the ids of calls
    source: str
    started: float
    agent: str
    workspace: str
    run: str | None  # None in an automatic run
    query: str  # with secrets masked
    listed: list[str]  # the tools that it found
    is_led_by_score: bool  # the first of them was not the most relevant
    tool: str | None = None  # the tool that it has led to so far


class LaterCall(NamedTuple):
    """A call that was made after a search."""

    id: str
    started: float
    parent: str | None
    tool: str
    succeeded: bool


class Use(NamedTuple):
    """An agent's query, and the tool that it then called with success."""

    key: str
    agent: str
    tool: str
    query: str
    used: float
    is_confirmed: bool  # the search listed the tool, or the same query led to it twice
    # The use is "measured" once it has the rest, which holds for one embedding model only.
    model: str | None = None
    vector: bytes | None = None
    shortfall: float = 0  # how much relevance the tool lacked to come first for this query


class SearchStore:
    """Stores each search until it is known which tool it led to, and then keeps that as a `Use`."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    def add(self, new: Sequence[Search]) -> None:
        rows = [{**each._asdict(), "listed": " ".join(each.listed)} for each in new]
        with self._database.writing(_LOCK, LOCK_TIMEOUT_SECONDS) as connection:
            connection.execute(searches.insert(), rows)

    def unfinished(self) -> list[Search]:
        """Oldest first."""
        with self._database.reading() as connection:
            rows = connection.execute(searches.select().order_by(searches.c.id)).all()
        return [Search(**{**row._asdict(), "listed": row.listed.split()}) for row in rows]

    def calls_after(self, search: Search, except_servers: Collection[str], limit: int) -> list[LaterCall]:
        """The first calls after a search, in its run and workspace."""
        in_workspace = (runs.c.agent == search.agent) & (runs.c.automatic_in == search.workspace)
        automatic = sa.select(runs.c.label).where(
            in_workspace & (runs.c.last_used >= search.started - _RUN_SLACK_SECONDS)
        )
        succeeded = calls.c.outcome == Outcome.OK.value
        query = sa.select(calls.c.id, calls.c.started, calls.c.parent, calls.c.tool, succeeded).where(
            calls.c.run == search.run if search.run else calls.c.run.in_(automatic),
            calls.c.agent == search.agent,
            calls.c.id > search.id,
            calls.c.workspace == search.workspace,
            calls.c.server.not_in(except_servers),
        )
        with self._database.reading() as connection:
            return [LaterCall(*row) for row in connection.execute(query.order_by(calls.c.id).limit(limit))]

    def settle(self, led_to: Sequence[tuple[Search, str]], finished: Sequence[Search]) -> None:
        """Keep a use for each search and the tool that it led to, and delete the searches that are finished."""
        with self._database.writing(_LOCK, LOCK_TIMEOUT_SECONDS) as connection:
            for search, tool in led_to:
                unchanged = (searches.c.id == search.id) & searches.c.tool.is_not_distinct_from(search.tool)
                if connection.execute(searches.update().where(unchanged).values(tool=tool)).rowcount:
                    _add_use(connection, search, tool)  # Otherwise another replica has done it.
            if led_to:
                _keep_within_limit(connection)
            if finished:
                this_one = searches.c.id == sa.bindparam("which", type_=sa.Text)
                connection.execute(searches.delete().where(this_one), [{"which": each.id} for each in finished])

    def save_measurements(self, measured: Sequence[Use]) -> None:
        with self._database.writing(_LOCK, LOCK_TIMEOUT_SECONDS) as connection:
            for use in measured:
                values = {"model": use.model, "vector": use.vector, "shortfall": use.shortfall}
                this_one = (search_uses.c.key == use.key) & (search_uses.c.used == use.used)
                connection.execute(search_uses.update().where(this_one).values(values))

    def read_uses(self, known: dict[str, Use], updated_since: float) -> dict[str, Use]:
        """All uses, by key. Only those that differ from `known` are read whole."""
        summaries = sa.select(search_uses.c.key, search_uses.c.used).where(search_uses.c.updated >= updated_since)
        whole = sa.select(*(search_uses.c[name] for name in Use._fields))
        with self._database.reading() as connection:
            changed = [
                key for key, used in connection.execute(summaries) if key not in known or known[key].used != used
            ]
            rows = connection.execute(whole.where(search_uses.c.key.in_(changed))).all() if changed else []
            uses = known | {row.key: Use(*row) for row in rows} if rows else known
            if connection.execute(sa.select(sa.func.count()).select_from(search_uses)).scalar_one() < len(uses):
                uses = {key: uses[key] for key in connection.scalars(sa.select(search_uses.c.key)) if key in uses}
        return uses


def forget_old_searches(connection: sa.Connection, source: str, earliest: float) -> None:
    connection.execute(searches.delete().where((searches.c.source == source) & (searches.c.started < earliest)))
    connection.execute(search_uses.delete().where((search_uses.c.source == source) & (search_uses.c.used < earliest)))


def _key(search: Search, tool: str) -> str:
    return hashlib.sha256(f"{search.agent}\n{tool}\n{search.query}".encode()).hexdigest()[:32]


def _add_use(connection: sa.Connection, search: Search, tool: str) -> None:
    if search.tool:  # a guess, which has turned out wrong
        guess = (search_uses.c.key == _key(search, search.tool)) & ~search_uses.c.is_confirmed
        connection.execute(search_uses.delete().where(guess))
    if search.is_led_by_score and tool == search.listed[0]:
        return  # Learning this would keep the more relevant tool from getting its place back once it has healed.
    key = _key(search, tool)
    is_repeat = connection.execute(search_uses.delete().where(search_uses.c.key == key)).rowcount > 0
    use = Use(key, search.agent, tool, search.query, search.started, is_repeat or tool in search.listed)
    connection.execute(search_uses.insert(), {**use._asdict(), "source": search.source, "updated": time.time()})
    _keep_latest(connection, (search_uses.c.agent == search.agent) & (search_uses.c.tool == tool), USES_OF_A_TOOL)


def _keep_within_limit(connection: sa.Connection) -> None:
    """The agent with the most uses loses its oldest, so that it cannot crowd out the others."""
    by_agent = sa.select(search_uses.c.agent, sa.func.count()).group_by(search_uses.c.agent)
    counts: dict[str, int] = {agent: count for agent, count in connection.execute(by_agent)}  # noqa: C416
    kept = counts.copy()
    for _ in range(sum(counts.values()) - MAX_USES):
        kept[max(kept, key=kept.__getitem__)] -= 1
    for agent, count in kept.items() - counts.items():
        _keep_latest(connection, search_uses.c.agent == agent, count)


def _keep_latest(connection: sa.Connection, among: sa.ColumnElement[bool], count: int) -> None:
    surplus = sa.select(search_uses.c.key).where(among).order_by(search_uses.c.used.desc()).offset(count)
    connection.execute(search_uses.delete().where(search_uses.c.key.in_(surplus)))

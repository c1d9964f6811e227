"""Counting an agent's calls against its limits, over all replicas."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolscore.common.sql.engine import Engine
from toolscore.store.tables import admissions

WINDOW_SECONDS = 60
_LOCK_TIMEOUT_SECONDS = 2.0


class CallLimits(NamedTuple):
    """An agent's limits. None means no limit."""

    per_minute: int | None
    concurrent: int | None


class LimitExceeded(NamedTuple):
    """Why a call is refused."""

    is_rate_limit: bool  # False if too many calls are running at once
    retry_after: float = 1  # seconds until another call may be allowed


class AdmissionRequest(NamedTuple):
    """A call that is about to start."""

    call_id: str
    limits: CallLimits
    replica: str | None  # if set, the call counts as running until it ends or this replica is gone


class RateLimitStore:
    """Keeps each agent's recent and running calls in the `admissions` table."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    def admit(
        self, agent: str, requests: Sequence[AdmissionRequest], ended: Collection[str]
    ) -> list[LimitExceeded | None]:
        """Mark the `ended` calls, then decide each request. Its verdict is None if it is admitted."""
        column = admissions.c
        of_agent = column.agent == agent
        verdicts: list[LimitExceeded | None] = []
        rows: list[dict[str, object]] = []
        with self._database.writing(f"limits of {agent}", _LOCK_TIMEOUT_SECONDS) as connection:
            now = time.time()
            earliest = now - WINDOW_SECONDS
            if ended:
                connection.execute(admissions.update().where(column.call.in_(ended)).values(running_on=None))
            if not requests:
                return []
            connection.execute(
                admissions.delete().where(of_agent, column.started <= earliest, column.running_on.is_(None))
            )
            is_recent = column.started > earliest
            counts = sa.select(
                sa.func.count().filter(is_recent),
                sa.func.min(column.started).filter(is_recent),
                sa.func.count(column.running_on),
            )
            recent, oldest, running = connection.execute(counts.where(of_agent)).one()
            for call, limits, replica in requests:
                if limits.per_minute and recent >= limits.per_minute:
                    retry_after = min((oldest or now) - earliest, WINDOW_SECONDS)
                    verdicts.append(LimitExceeded(is_rate_limit=True, retry_after=retry_after))
                elif limits.concurrent and running >= limits.concurrent:
                    verdicts.append(LimitExceeded(is_rate_limit=False))
                else:
                    verdicts.append(None)
                    rows.append({"call": call, "agent": agent, "started": now, "running_on": replica})
                    recent += 1
                    if replica:
                        running += 1
            if rows:
                connection.execute(admissions.insert(), rows)
        return verdicts

"""Tasks and their steps. The store does not interpret their content.

A task's state changes only here. A *runner* is a command or a gateway that has claimed the task to work on it.

    event                              the state is then
    it is created                      created
    a runner claims it                 running
    a step is stored                   running, or what the step says: waiting, stopped, done or failed
    a request of its run is pending    waiting, for as long as it has a runner
    its runner releases it early       paused
    its runner's heartbeats end        interrupted
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.engine import Engine
from toolscore.common.text import shorten
from toolscore.store.portions import portions
from toolscore.store.tables import approvals, task_steps, tasks

Row: TypeAlias = Any

SILENT_SECONDS = 6.0  # a runner that has had no heartbeat for this long is taken for dead
_AT_WORK = ("running", "waiting")
_ENDED = ("done", "failed")


class UnknownTask(Failure):
    """The caller has no task with that id."""


class StepTaken(Failure):
    """A step cannot be stored, because the task was stopped or another process is running it."""


class TaskStore:
    """Stores tasks and their steps. An `agent` of None stands for the admin, who sees every agent's tasks."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    def create(self, id: str, agent: str, source: str, content: bytes) -> None:
        values = {"id": id, "agent": agent, "source": source, "content": content, "created": time.time()}
        with self._database.writing(f"task {id}") as connection:
            connection.execute(tasks.insert().values(**values, state="created", updated=values["created"]))

    def get(self, id: str, agent: str | None) -> Row:
        with self._database.reading() as connection:
            if row := connection.execute(_select().where(tasks.c.id == id, _visible_to(agent))).first():
                return row
        raise UnknownTask(f'There is no task "{shorten(id, 100)}". `toolscore tasks list` shows them.')

    def list_page(
        self, agent: str | None, offset: int, limit: int, *, newest_first: bool = False
    ) -> tuple[list[Row], int]:
        """One page of tasks, and the total number."""
        order = tasks.c.created.desc() if newest_first else tasks.c.created
        with self._database.reading() as connection:
            rows = connection.execute(_select().where(_visible_to(agent)).order_by(order).offset(offset).limit(limit))
            page = list(rows)
            total = connection.execute(sa.select(sa.func.count(tasks.c.id)).where(_visible_to(agent))).scalar_one()
        return page, total

    def change(self, id: str, change: Callable[[bytes], bytes]) -> None:
        with self._database.writing(f"task {id}") as connection:
            content = change(connection.execute(sa.select(tasks.c.content).where(tasks.c.id == id)).scalar_one())
            connection.execute(tasks.update().where(tasks.c.id == id).values(content=content, updated=time.time()))

    def steps(self, id: str, offset: int = 0, limit: int | None = None) -> Iterator[bytes]:
        """A step may have megabytes of pictures, so they are read a few at a time."""
        number, content, of_task = task_steps.c.number, task_steps.c.content, task_steps.c.task == id
        listed = sa.select(number, sa.func.length(content)).where(of_task, number > offset).order_by(number)
        with self._database.reading() as connection:
            sizes = connection.execute(listed.limit(limit)).all()
        for numbers in portions(sizes):
            query = sa.select(content).where(of_task, number.between(numbers[0], numbers[-1])).order_by(number)
            with self._database.reading() as connection:
                contents = connection.execute(query).scalars().all()
            if len(contents) < len(numbers):
                raise UnknownTask(f"Retention has just removed the task {id}.")
            yield from contents

    def count_steps(self, id: str) -> int:
        with self._database.reading() as connection:
            return connection.execute(sa.select(sa.func.count()).where(task_steps.c.task == id)).scalar_one()

    def put_step(
        self, id: str, number: int, content: bytes, state: str, *, is_open: bool = False, amends: bool = False
    ) -> None:
        """Add the next step, or finish one that is open. With `amends`, any stored step may be replaced.

        A runner stores a step as open before it acts, so of two that run one task, the second is refused in time.
        """
        of_task = task_steps.c.task == id
        values = {"content": content, "is_open": is_open}
        replaceable: sa.ColumnElement[bool]
        if amends:
            replaceable = sa.true()
        elif is_open:
            replaceable = sa.false()
        else:
            replaceable = task_steps.c.is_open
        with self._database.writing(f"task {id}") as connection:
            stored = connection.execute(sa.select(sa.func.count()).where(of_task)).scalar_one()
            if number == stored + 1:
                connection.execute(task_steps.insert().values(task=id, number=number, **values))
            elif not connection.execute(
                task_steps.update().where(of_task, task_steps.c.number == number, replaceable).values(values)
            ).rowcount:
                raise StepTaken(f"The next step is {stored + 1}: this task was stopped, or is being run elsewhere.")
            if number >= stored:
                connection.execute(tasks.update().where(tasks.c.id == id).values(state=state, updated=time.time()))

    def claim(self, id: str, runner: str) -> None:
        """Any earlier runner loses the task, because it may be dead without that being known yet."""
        self._update(id, tasks.c.state.not_in(_ENDED), state="running", runner=runner, heartbeat=time.time())

    def beat(self, id: str, runner: str) -> bool:
        """False if the task has been stopped, or another runner has claimed it."""
        return self._update(id, tasks.c.runner == runner, heartbeat=time.time())

    def revoke_claim(self, id: str) -> None:
        self._update(id, sa.true(), runner=None)

    def release(self, id: str, runner: str) -> None:
        state = sa.case((tasks.c.state == "running", "paused"), else_=tasks.c.state)
        self._update(id, tasks.c.runner == runner, state=state, runner=None)

    def _update(self, id: str, condition: sa.ColumnElement[bool], **values: object) -> bool:
        with self._database.writing(f"task {id}") as connection:
            return bool(connection.execute(tasks.update().where(tasks.c.id == id, condition).values(values)).rowcount)


def forget_old_tasks(connection: sa.Connection, source: str, before: float) -> None:
    old = (tasks.c.source == source) & (tasks.c.updated < before)
    connection.execute(task_steps.delete().where(task_steps.c.task.in_(sa.select(tasks.c.id).where(old))))
    connection.execute(tasks.delete().where(old))


def _select() -> sa.Select[Any]:
    """Each task with its present `state`, and with the request that it is `waiting_for`."""
    now = time.time()
    is_pending = (approvals.c.state == "pending") & (approvals.c.expires > now)
    of_task = (approvals.c.agent == tasks.c.agent) & (approvals.c.run == "task-" + tasks.c.id)
    request = sa.select(sa.func.min(approvals.c.id)).where(is_pending, of_task).scalar_subquery()
    has_runner = tasks.c.runner.is_not(None) & tasks.c.state.in_(_AT_WORK)
    state = sa.case(
        (has_runner & (tasks.c.heartbeat < now - SILENT_SECONDS), "interrupted"),
        (has_runner & request.is_not(None), "waiting"),
        else_=tasks.c.state,
    )
    return sa.select(*tasks.c["id", "agent", "created", "content"], state.label("state"), request.label("waiting_for"))


def _visible_to(agent: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if agent is None else tasks.c.agent == agent

"""Tasks and their steps. What the bytes mean is the tasks' own business."""

import time
from collections.abc import Callable
from typing import Any, TypeAlias

import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.sql.engine import Engine
from toolscore.common.text import shorten
from toolscore.store.tables import task_steps, tasks

Row: TypeAlias = Any


class UnknownTask(Failure):
    pass


class StepTaken(Failure):
    pass


class TaskStore:
    """Where `agent` may be None, that is the admin, who sees all."""

    def __init__(self, database: Engine) -> None:
        self._database = database

    def create(self, id: str, agent: str, source: str, content: bytes) -> None:
        values = {"id": id, "agent": agent, "source": source, "content": content, "created": time.time()}
        with self._database.writing(f"task {id}") as connection:
            connection.execute(tasks.insert().values(**values, state="created", updated=values["created"]))

    def get(self, id: str, agent: str | None) -> Row:
        with self._database.reading() as connection:
            if row := connection.execute(tasks.select().where(tasks.c.id == id, _is_of(agent))).first():
                return row
        raise UnknownTask(f'There is no task "{shorten(id, 100)}". `toolscore tasks list` shows them.')

    def list_page(
        self, agent: str | None, offset: int, limit: int, *, newest_first: bool = False
    ) -> tuple[list[Row], int]:
        """With how many there are in all."""
        order = tasks.c.created.desc() if newest_first else tasks.c.created
        with self._database.reading() as connection:
            rows = connection.execute(tasks.select().where(_is_of(agent)).order_by(order).offset(offset).limit(limit))
            return list(rows), connection.execute(
                sa.select(sa.func.count(tasks.c.id)).where(_is_of(agent))
            ).scalar_one()

    def change(self, id: str, change: Callable[[bytes], bytes]) -> None:
        with self._database.writing(f"task {id}") as connection:
            content = change(connection.execute(sa.select(tasks.c.content).where(tasks.c.id == id)).scalar_one())
            connection.execute(tasks.update().where(tasks.c.id == id).values(content=content, updated=time.time()))

    def steps(self, id: str) -> list[bytes]:
        query = sa.select(task_steps.c.content).where(task_steps.c.task == id).order_by(task_steps.c.number)
        with self._database.reading() as connection:
            return list(connection.execute(query).scalars())

    def put_step(
        self, id: str, number: int, content: bytes, state: str, *, is_open: bool = False, amends: bool = False
    ) -> None:
        """Only the next one, or one that is open. So of two that run a task, one is refused before it acts."""
        its_own, values = task_steps.c.task == id, {"content": content, "is_open": is_open}
        changeable = sa.true() if amends else sa.false() if is_open else task_steps.c.is_open
        with self._database.writing(f"task {id}") as connection:
            stored = connection.execute(sa.select(sa.func.count()).where(its_own)).scalar_one()
            if number == stored + 1:
                connection.execute(task_steps.insert().values(task=id, number=number, **values))
            elif not connection.execute(
                task_steps.update().where(its_own, task_steps.c.number == number, changeable).values(values)
            ).rowcount:
                raise StepTaken(f"The next step is {stored + 1}: this task was stopped, or is being run elsewhere.")
            if number >= stored:
                connection.execute(tasks.update().where(tasks.c.id == id).values(state=state, updated=time.time()))


def forget_old_tasks(connection: sa.Connection, source: str, before: float) -> None:
    old = (tasks.c.source == source) & (tasks.c.updated < before)
    connection.execute(task_steps.delete().where(task_steps.c.task.in_(sa.select(tasks.c.id).where(old))))
    connection.execute(tasks.delete().where(old))


def _is_of(agent: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if agent is None else tasks.c.agent == agent

"""The calls that clients follow as MCP tasks. Any gateway can report on one, while one gateway runs it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from toolscore.common.errors import Failure
from toolscore.common.owners import agent_of
from toolscore.common.sql.engine import Engine
from toolscore.store.cipher import Cipher
from toolscore.store.tables import mcp_tasks

T = TypeVar("T")

ABANDONED_SECONDS = 8.0  # without a heartbeat, after which a task's gateway counts as gone
KEPT_TASKS = 1000  # for each agent, as are the bytes of their outcomes
KEPT_BYTES = 256 * 1024 * 1024
_LOCK = "mcp tasks"
_LOCK_TIMEOUT_SECONDS = 2.0
_RUNNING = "running"
_IS_RUNNING = mcp_tasks.c.status == _RUNNING
_ENDED = {"gateway": None, "answers": None, "request": None}
_SUMMARY = [each for each in mcp_tasks.c if each.name not in ("answers", "request", "outcome")]


class TaskDetails(msgspec.Struct, omit_defaults=True):
    """What a client is told about a task, besides its status."""

    message: str | None = None
    questions: dict[str, Any] = {}  # those that wait for the client's answer, by key
    is_error: bool = False  # it completed with a result that has `isError`


@dataclass(frozen=True)
class StoredTask:
    """A task as the store has it, without its outcome. `status` is running, completed, failed or cancelled."""

    id: str
    status: str
    created: float
    updated: float
    expires: float
    details: TaskDetails
    is_abandoned: bool = False  # the gateway that ran it has stopped

    @property
    def is_running(self) -> bool:
        return self.status == _RUNNING


class McpTaskStore:
    """Stores tasks. Whatever came from a client or a server is encrypted, since it is not masked as records are."""

    def __init__(self, database: Engine, cipher: Cipher) -> None:
        self._database = database
        self._cipher = cipher

    def add(
        self, task_id: str, details: TaskDetails, request: object | None, seconds: float, **columns: str
    ) -> StoredTask:
        """`columns` are the agent, owner, source and gateway. For `request`, see `keep_request`."""
        now = time.time()
        times = {"created": now, "updated": now, "heartbeat": now, "expires": now + seconds}
        row = {"id": task_id, "status": _RUNNING, "details": self._seal(task_id, details), **times, **columns}
        row["request"] = None if request is None else self._seal(task_id, request)
        with self._database.writing(_LOCK, _LOCK_TIMEOUT_SECONDS) as connection:
            _make_room(connection, columns["agent"])
            connection.execute(mcp_tasks.insert().values(row))
        return StoredTask(task_id, _RUNNING, now, now, now + seconds, details)

    def find(self, owner: str, task_id: str) -> StoredTask | None:
        with self._database.reading() as connection:
            row = connection.execute(_tasks_of(owner).where(mcp_tasks.c.id == task_id)).first()
        return self._task(row) if row else None

    def delete_all(self, owner: str) -> None:
        """This writes only if the workspace has tasks, so that one without any can be removed from a full disk."""
        if self.list_all(owner):
            with self._database.writing(_LOCK) as connection:
                connection.execute(mcp_tasks.delete().where(mcp_tasks.c.owner == owner))

    def list_all(self, owner: str) -> list[StoredTask]:
        with self._database.reading() as connection:
            return [self._task(row) for row in connection.execute(_tasks_of(owner).order_by(mcp_tasks.c.created))]

    def outcome(self, task_id: str) -> dict[str, Any]:
        """The result of a completed task, or the error of a failed one. Its fields are left as bytes."""
        with self._database.reading() as connection:
            sealed = connection.execute(sa.select(mcp_tasks.c.outcome).where(mcp_tasks.c.id == task_id)).scalar()
        if sealed is None:
            raise Failure("The task has just expired.")
        return self._unseal(task_id, sealed, dict[str, msgspec.Raw])

    def add_answers(self, task_id: str, answers: Mapping[str, Any]) -> None:
        """Leave a client's answers for the gateway that runs the task. Those to no open question are ignored."""
        this_task = (mcp_tasks.c.id == task_id) & _IS_RUNNING
        with self._database.writing(_LOCK, _LOCK_TIMEOUT_SECONDS) as connection:
            row = connection.execute(sa.select(mcp_tasks.c.details, mcp_tasks.c.answers).where(this_task)).first()
            if row is None:
                return
            details, given = self._unseal(task_id, row.details, TaskDetails), self._answers(task_id, row.answers)
            for key in answers.keys() & details.questions.keys():
                given[key] = answers[key]
                del details.questions[key]
            changes = {"details": self._seal(task_id, details), "answers": self._seal(task_id, given)}
            connection.execute(mcp_tasks.update().where(this_task).values(**changes, updated=time.time()))

    def cancel(self, task_id: str) -> bool:
        """False if the task had ended already."""
        with self._database.writing(_LOCK, _LOCK_TIMEOUT_SECONDS) as connection:
            return _cancel(connection, mcp_tasks.c.id == task_id) > 0

    def answers_for(self, gateway: str) -> dict[str, dict[str, Any]]:
        """Each task that this gateway is to go on running, with the answers that wait for it."""
        query = sa.select(mcp_tasks.c.id, mcp_tasks.c.answers).where(mcp_tasks.c.gateway == gateway)
        with self._database.reading() as connection:
            rows = connection.execute(query.where(mcp_tasks.c.expires > time.time())).all()
        return {row.id: self._answers(row.id, row.answers) for row in rows}

    def report(self, gateway: str, running: Mapping[str, TaskDetails | None]) -> None:
        """Renew the heartbeat of this gateway's tasks, and save the details of those that are given with any."""
        now, is_ours = time.time(), mcp_tasks.c.gateway == gateway
        with self._database.writing(_LOCK, _LOCK_TIMEOUT_SECONDS) as connection:
            connection.execute(mcp_tasks.update().where(is_ours & mcp_tasks.c.id.in_(running)).values(heartbeat=now))
            for task_id, details in running.items():
                if details is not None:
                    self._save_details(connection, is_ours & (mcp_tasks.c.id == task_id), task_id, details)

    def keep_request(self, gateway: str, task_id: str, request: object | None) -> bool:
        """While a task has its request, another gateway may start it afresh. False if this gateway has lost it."""
        return self._update(gateway, task_id, request=None if request is None else self._seal(task_id, request))

    def release(self, gateway: str, task_id: str) -> None:
        self._update(gateway, task_id, gateway=None, heartbeat=0.0)

    def finish(self, gateway: str, task_id: str, status: str, details: TaskDetails, outcome: object) -> None:
        sealed = {"details": self._seal(task_id, details), "outcome": self._seal(task_id, outcome)}
        self._update(gateway, task_id, **_ENDED, **sealed, status=status, updated=time.time())

    def abandoned(self, source: str) -> list[str]:
        query = sa.select(mcp_tasks.c.id).where(_is_abandoned() & (mcp_tasks.c.source == source))
        with self._database.reading() as connection:
            return list(connection.execute(query).scalars())

    def adopt(self, gateway: str, task_id: str, kind: type[T]) -> tuple[bool, T | None]:
        """Whether this gateway got the abandoned task, and the request with which it may start it afresh."""
        this_task = (mcp_tasks.c.id == task_id) & _is_abandoned()
        with self._database.writing(_LOCK, _LOCK_TIMEOUT_SECONDS) as connection:
            row = connection.execute(sa.select(mcp_tasks.c.request).where(this_task)).first()
            taken = {**_ENDED, "gateway": gateway, "heartbeat": time.time()}
            if row is None or not connection.execute(mcp_tasks.update().where(this_task).values(taken)).rowcount:
                return False, None
        return True, self._unseal(task_id, row.request, kind) if row.request else None

    def _update(self, gateway: str, task_id: str, /, **changes: object) -> bool:
        this_task = (mcp_tasks.c.id == task_id) & (mcp_tasks.c.gateway == gateway)
        with self._database.writing(_LOCK, _LOCK_TIMEOUT_SECONDS) as connection:
            return connection.execute(mcp_tasks.update().where(this_task).values(changes)).rowcount > 0

    def _save_details(
        self, connection: sa.Connection, this_task: sa.ColumnElement[bool], task_id: str, details: TaskDetails
    ) -> None:
        """An answer stays in the store for as long as its gateway still reports the question."""
        given = self._answers(task_id, connection.execute(sa.select(mcp_tasks.c.answers).where(this_task)).scalar())
        waiting = {key: answer for key, answer in given.items() if key in details.questions}
        unanswered = {key: question for key, question in details.questions.items() if key not in given}
        changes = {
            "details": self._seal(task_id, TaskDetails(details.message, unanswered)),
            "answers": self._seal(task_id, waiting) if waiting else None,
        }
        connection.execute(mcp_tasks.update().where(this_task).values(**changes, updated=time.time()))

    def _task(self, row: sa.Row[Any]) -> StoredTask:
        is_abandoned = row.status == _RUNNING and row.heartbeat < time.time() - ABANDONED_SECONDS
        details = TaskDetails() if row.status == "cancelled" else self._unseal(row.id, row.details, TaskDetails)
        return StoredTask(row.id, row.status, row.created, row.updated, row.expires, details, is_abandoned)

    def _answers(self, task_id: str, sealed: bytes | None) -> dict[str, Any]:
        return self._unseal(task_id, sealed, dict[str, Any]) if sealed else {}

    def _seal(self, task_id: str, value: object) -> bytes:
        return self._cipher.seal(task_id, msgspec.json.encode(value))

    def _unseal(self, task_id: str, sealed: bytes, kind: type[T]) -> T:
        if (plain := self._cipher.unseal(task_id, sealed)) is None:
            raise Failure("The task was stored with another secret key.")
        return msgspec.json.decode(plain, type=kind)


def cancel_all(connection: sa.Connection, agent: str) -> None:
    """Cancel the tasks of an agent that is being revoked."""
    _cancel(connection, mcp_tasks.c.agent == agent)


def _cancel(connection: sa.Connection, which: sa.ColumnElement[bool]) -> int:
    changes = {**_ENDED, "status": "cancelled", "updated": time.time()}
    return connection.execute(mcp_tasks.update().where(which & _IS_RUNNING).values(changes)).rowcount


def _tasks_of(owner: str) -> sa.Select[Any]:
    of_owner = (mcp_tasks.c.agent == agent_of(owner)) & (mcp_tasks.c.owner == owner)  # the agent has an index
    return sa.select(*_SUMMARY).where(of_owner & (mcp_tasks.c.expires > time.time()))


def _is_abandoned() -> sa.ColumnElement[bool]:
    now = time.time()
    return _IS_RUNNING & (mcp_tasks.c.heartbeat < now - ABANDONED_SECONDS) & (mcp_tasks.c.expires > now)


def _make_room(connection: sa.Connection, agent: str) -> None:
    """Delete what has expired, and the agent's oldest ended tasks if it has too many or they are too large."""
    connection.execute(mcp_tasks.delete().where(mcp_tasks.c.expires < time.time()))
    sizes = sa.select(mcp_tasks.c.id, sa.func.length(mcp_tasks.c.outcome))
    newest_first = sizes.where((mcp_tasks.c.agent == agent) & ~_IS_RUNNING).order_by(mcp_tasks.c.updated.desc())
    surplus, total = [], 0
    for count, (task_id, size) in enumerate(connection.execute(newest_first), 1):
        total += size or 0
        if count >= KEPT_TASKS or total > KEPT_BYTES:
            surplus.append(task_id)
    connection.execute(mcp_tasks.delete().where(mcp_tasks.c.id.in_(surplus)))

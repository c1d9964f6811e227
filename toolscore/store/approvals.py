"""Requests that wait for a person: calls to approve, and questions to answer."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import msgspec
import sqlalchemy as sa

from toolscore.common.errors import Failure, UsageError
from toolscore.common.sql.engine import Engine
from toolscore.common.text import did_you_mean, shorten, visible
from toolscore.store.actors import Actor
from toolscore.store.audit import AuditLog
from toolscore.store.cipher import Cipher
from toolscore.store.database import CONTROL
from toolscore.store.portions import portions
from toolscore.store.shown_arguments import fields_of, format_json, summarize
from toolscore.store.tables import approvals

Row: TypeAlias = Any
Decision: TypeAlias = Literal["approved", "denied", "answered"]

MAX_PENDING = 100  # for each agent, so that one cannot bury the others' requests
KEPT_SECONDS = 86400  # after a request has expired
MAX_QUESTION_SUMMARY = 300
_LOCK_TIMEOUT_SECONDS = 2.0
_ACTIONS = {"approved": "approval.approve", "denied": "approval.deny", "answered": "approval.answer"}


class UnknownRequest(Failure):
    """No request has that id."""


class AlreadyDecided(Failure):
    """The request has been decided, or has expired."""


class TooManyPending(Failure):
    """The agent has the most pending requests that it may have."""


def _is_open(now: float) -> sa.ColumnElement[bool]:
    return sa.and_(approvals.c.expires > now, sa.not_(approvals.c.is_used))


class ApprovalStore:
    """Stores requests and their decisions. A request is open until it expires or a call uses its decision."""

    def __init__(self, database: Engine, cipher: Cipher, audit: AuditLog) -> None:
        self._database = database
        self._cipher = cipher
        self._audit = audit

    def open(self, values: dict[str, Any], seconds: float, attended: Collection[str]) -> tuple[Row, bool]:
        """Find an open request with this digest, or create one. Returns it, and whether it is new.

        `attended` has the ids of the requests that other calls are waiting on, which are passed over.
        """
        now = time.time()
        of_agent = _is_open(now) & (approvals.c.agent == values["agent"])
        same = approvals.select().where(of_agent & (approvals.c.digest == values["digest"]))
        with self._database.writing(CONTROL, _LOCK_TIMEOUT_SECONDS) as connection:
            rows = connection.execute(same.order_by(approvals.c.state == "pending", approvals.c.created)).all()
            if found := next((row for row in rows if row.id not in attended), None):
                return found, False
            pending = sa.select(sa.func.count()).where(of_agent & (approvals.c.state == "pending"))
            if connection.execute(pending).scalar_one() >= MAX_PENDING:
                raise TooManyPending(f"{MAX_PENDING} of your requests are waiting for a person already.")
            connection.execute(approvals.delete().where(approvals.c.expires < now - KEPT_SECONDS))
            new = {"id": os.urandom(5).hex(), "state": "pending", "created": now, "expires": now + seconds}
            inserting = approvals.insert().values(**values, **new, is_used=False).returning(approvals)
            return connection.execute(inserting).one(), True

    def decide(
        self,
        request: str,
        decision: Decision,
        reply: str | None = None,
        secrets: Mapping[str, str] = {},
        *,
        by: Actor,
    ) -> dict[str, Any]:
        """Record a decision. The request's lifetime starts again, so that the agent has time to repeat its call."""
        now = time.time()
        this_request = approvals.c.id == request
        with self._database.writing(CONTROL, _LOCK_TIMEOUT_SECONDS) as connection:
            row = connection.execute(approvals.select().where(this_request)).first()
            if row is None:
                raise UnknownRequest(
                    f'No request has the id "{shorten(request, 40)}". `toolscore approvals list` has them.'
                )
            state = describe(row)["state"]
            if state != "pending":
                raise AlreadyDecided(f"The request {request} is {state}, so it cannot be decided now.")
            decision, reply = _checked_decision(row, decision, reply)
            details = _audit_details(row, decision, reply, secrets)
            self._audit.add(by, _ACTIONS[decision], row.tool, details, within=connection)
            if decision == "approved" and (given := _checked_secrets(row, secrets)):
                reply = self._cipher.seal(row.id, msgspec.json.encode(given)).hex()
            changes = {
                "state": decision,
                "reply": reply,
                "in_client": by.kind == "agent",
                "decided": now,
                "decider_kind": by.kind,
                "decider_name": by.name,
                "expires": now + row.expires - row.created,
            }
            return describe(
                connection.execute(approvals.update().where(this_request).values(changes).returning(approvals)).one()
            )

    def use(self, request: str) -> Row | None:
        """Mark a decided request as used, and return it. Of several callers only one gets it."""
        decided = (approvals.c.id == request) & (approvals.c.state != "pending") & _is_open(time.time())
        with self._database.writing(CONTROL, _LOCK_TIMEOUT_SECONDS) as connection:
            row = connection.execute(
                approvals.update().where(decided).values(is_used=True).returning(approvals)
            ).first()
            if row and _holds_secrets(row):
                connection.execute(approvals.update().where(approvals.c.id == request).values(reply=None))
            return row

    def withdraw(self, request: str, by: Actor) -> None:
        """Close a request whose caller no longer wants the call, so that no later call can use it."""
        unused = (approvals.c.id == request) & _is_open(time.time())
        with self._database.writing(CONTROL, _LOCK_TIMEOUT_SECONDS) as connection:
            _withdraw(connection, self._audit, unused, "The caller cancelled it.", by)
            connection.execute(approvals.update().where(unused).values(is_used=True))

    def withdraw_of_run(self, agent: str, run: str, reason: str, by: Actor, *, is_awaited: bool = False) -> None:
        """Withdraw a run's open requests. With `is_awaited`, a call that is waiting for one is still told why."""
        of_run = (approvals.c.agent == agent) & (approvals.c.run == run) & _is_open(time.time())
        with self._database.reading() as connection:
            if connection.execute(sa.select(approvals.c.id).where(of_run).limit(1)).first() is None:
                return
        with self._database.writing(CONTROL, _LOCK_TIMEOUT_SECONDS) as connection:
            _withdraw(connection, self._audit, of_run, reason, by)
            connection.execute(approvals.update().where(of_run).values(is_used=not is_awaited))

    def secrets_in(self, request: str, reply: str) -> dict[str, str]:
        """The secrets that a person gave when approving an install."""
        plain = self._cipher.unseal(request, bytes.fromhex(reply)) if reply else None
        return msgspec.json.decode(plain or b"{}", type=dict[str, str])

    def decided_among(self, requests: Collection[str]) -> list[str]:
        query = sa.select(approvals.c.id).where(approvals.c.id.in_(requests) & (approvals.c.state != "pending"))
        with self._database.reading() as connection:
            return list(connection.execute(query).scalars())

    def count_pending(self) -> int:
        query = sa.select(sa.func.count()).where(_is_open(time.time()) & (approvals.c.state == "pending"))
        with self._database.reading() as connection:
            return connection.execute(query).scalar_one()

    def sizes(self, *, everything: bool = False) -> list[tuple[str, int]]:
        """The id and the size of each pending request, or with `everything` of all. The oldest comes first."""
        wanted = sa.true() if everything else _is_open(time.time()) & (approvals.c.state == "pending")
        query = sa.select(approvals.c.id, sa.func.length(approvals.c.arguments)).where(wanted).order_by("created")
        with self._database.reading() as connection:
            return [(id, size) for id, size in connection.execute(query)]

    def described(self, sizes: Iterable[tuple[str, int]]) -> Iterator[dict[str, Any]]:
        """The requests that `sizes` listed. Their arguments may be large, so they are read a few at a time."""
        for ids in portions(sizes):
            with self._database.reading() as connection:
                rows = connection.execute(approvals.select().where(approvals.c.id.in_(ids)).order_by("created")).all()
            yield from map(describe, rows)

    def list_ended(self, limit: int) -> list[dict[str, Any]]:
        """The requests that were decided, withdrawn or have expired, in brief. The one that ended last comes first."""
        has_ended = (approvals.c.state != "pending") | (approvals.c.expires <= time.time())
        ended = sa.func.coalesce(approvals.c.withdrawn, approvals.c.decided, approvals.c.expires)
        with self._database.reading() as connection:
            rows = connection.execute(approvals.select().where(has_ended).order_by(ended.desc()).limit(limit))
            return [{**_describe_state(row), "summary": _summary(row)} for row in rows]


def withdraw_all(connection: sa.Connection, audit: AuditLog, agent: str, by: Actor) -> None:
    """Withdraw every open request of an agent that is being revoked."""
    unused = (approvals.c.agent == agent) & _is_open(time.time())
    _withdraw(connection, audit, unused, "The agent was revoked.", by)


def _withdraw(
    connection: sa.Connection, audit: AuditLog, which: sa.ColumnElement[bool], reason: str, by: Actor
) -> None:
    """To a call this is a denial. Who decided stays as it is, and a request that was denied is left alone."""
    changes = {
        "state": "denied",
        "reply": reason,
        "withdrawn": time.time(),
        "withdrawn_from": approvals.c.state,
        "withdrawer_kind": by.kind,
        "withdrawer_name": by.name,
    }
    withdrawing = approvals.update().where(which, approvals.c.state != "denied").values(changes)
    for row in connection.execute(withdrawing.returning(approvals)).all():
        if row.withdrawn_from != "pending":  # the log has the decision, and would suggest that it was used
            audit.add(by, "approval.withdraw", row.tool, {**_whose(row), "reason": reason}, within=connection)


def describe(row: Row) -> dict[str, Any]:
    return {
        **_describe_state(row),
        "arguments": msgspec.json.decode(row.arguments),
        "shown": format_json(row.arguments),
        "fields": [each.describe() for each in fields_of(row.arguments)],
    }


def _describe_state(row: Row) -> dict[str, Any]:
    """A decision that no call used has the `state` "expired" or "withdrawn", and still has its `decision`."""
    state, decision, withdrawal = row.state, row.withdrawn_from or row.state, None
    if row.withdrawn:
        by = Actor(row.withdrawer_kind, row.withdrawer_name)
        state, withdrawal = "withdrawn", {"by": by.describe(), "at": row.withdrawn, "reason": row.reply}
    elif row.expires <= time.time() and not row.is_used:
        state = "expired"
    return {
        **{name: getattr(row, name) for name in ("id", "kind", "agent", "workspace", "run", "tool")},
        "state": state,
        "decision": None if decision == "pending" else decision,
        "decidedBy": row.decider_kind and Actor(row.decider_kind, row.decider_name).describe(),
        "decidedAt": row.decided,
        "withdrawal": withdrawal,
        "used": row.is_used and not withdrawal,
        "inClient": bool(row.in_client),
        "reply": None if withdrawal or _holds_secrets(row) else row.reply,
        "created": row.created,
        "expires": row.expires,
    }


def _whose(row: Row) -> dict[str, Any]:
    return {"agent": row.agent, "workspace": row.workspace, "run": row.run, "request": row.id}


def _summary(row: Row) -> str:
    if row.kind == "question":
        return shorten(visible(msgspec.json.decode(row.arguments)["question"]), MAX_QUESTION_SUMMARY)
    return summarize(row.arguments)


def _audit_details(row: Row, decision: Decision, reply: str | None, secrets: Mapping[str, str]) -> dict[str, Any]:
    """An answer is kept only if it is one of the choices, because a typed one may be a password."""
    details = _whose(row)
    if row.keeps_arguments:
        details["question" if row.kind == "question" else "arguments"] = _summary(row)
        if decision == "answered" and msgspec.json.decode(row.arguments).get("choices"):
            details["answer"] = reply
    if decision == "denied" and reply:
        details["reason"] = reply
    if secrets:
        details["secretsGiven"] = sorted(name for name, value in secrets.items() if value.strip())
    return details


def _holds_secrets(row: Row) -> bool:
    return bool(row.kind == "install" and row.state == "approved")


def _checked_secrets(row: Row, given: Mapping[str, str]) -> dict[str, str]:
    wanted = msgspec.json.decode(row.arguments).get("secrets", {}) if row.kind == "install" else {}
    filled = {name: value.strip() for name, value in given.items() if value.strip()}
    if unexpected := sorted(filled.keys() - wanted.keys()):
        hint = did_you_mean(unexpected[0], wanted)
        raise UsageError(f'The request {row.id} asks for no secret "{shorten(unexpected[0], 100)}".{hint}')
    if missing := [name for name, each in wanted.items() if each["required"] and name not in filled]:
        raise UsageError(
            f"This server needs the secret {missing[0]}. Approve it on a terminal or in the dashboard, "
            f"or add `--secret {missing[0]}=VALUE`."
        )
    if not "".join(filled.values()).replace("\n", "").isprintable():
        raise UsageError("A secret cannot hold a control character. Paste it again.")
    return filled


def _checked_decision(row: Row, decision: Decision, reply: str | None) -> tuple[Decision, str | None]:
    reply = reply and reply.encode(errors="replace").decode().replace("\0", "")
    if decision == "denied":
        return decision, reply
    if row.kind != "question":
        if decision == "answered":
            raise UsageError(f"The request {row.id} is a call, not a question. Approve it or deny it.")
        return decision, None
    choices = msgspec.json.decode(row.arguments).get("choices")
    if not reply or not reply.strip():
        raise UsageError(
            f"The request {row.id} is a question. Give an answer: `toolscore approvals answer {row.id} TEXT`."
        )
    if choices and reply not in choices:
        raise UsageError(f"The answer must be one of: {shorten(', '.join(choices), 500)}.")
    return "answered", reply

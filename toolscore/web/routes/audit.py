"""The admin route that reads the audit log."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response

from toolscore.common.threads import in_turn
from toolscore.store.actors import ActorKind
from toolscore.store.audit import AuditFilter, AuditLog
from toolscore.web.bodies import as_json

MAX_PAGE = 1000
_Position = Annotated[int | None, Query(ge=0, le=2**62, description="The `position` of an entry.")]
_Time = Annotated[float | None, Query(allow_inf_nan=False, description="In Unix seconds.")]


def audit_routes(audit: AuditLog) -> APIRouter:
    routes = APIRouter()

    @routes.get("/audit")
    async def list_audit_entries(
        actor: Annotated[str | None, Query(description="The name of whoever acted.")] = None,
        kind: Annotated[ActorKind | None, Query(description="The kind of actor.")] = None,
        action: Annotated[
            tuple[str, ...], Query(max_length=50, description="An action such as `secret.set`, or a group: `secret`.")
        ] = (),
        target: Annotated[str | None, Query(description="A part of the target, or an agent's name.")] = None,
        agent: Annotated[str | None, Query(description="The agent that acted, or that the entry is about.")] = None,
        since: _Time = None,
        until: _Time = None,
        before: _Position = None,
        after: _Position = None,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    ) -> Response:
        """Who did what, newest first. For the next page, give the last entry's position as `before`."""
        wanted = AuditFilter(actor, kind, action, target, since, until, agent)
        return as_json(await in_turn("the audit log", audit.read, wanted, limit, before=before, after=after))

    @routes.get("/audit/actions")
    async def list_audit_actions() -> list[str]:
        """The actions that the log has entries of."""
        return await asyncio.to_thread(audit.actions)

    return routes

"""The admin routes for the calls and questions that wait for a person."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from toolscore.store.actors import Actor
from toolscore.store.approvals import ApprovalStore, Decision
from toolscore.web.auth.actors import Admin
from toolscore.web.bodies import as_json
from toolscore.web.lists import Page, as_list

Text = Annotated[str, Body(embed=True, max_length=20_000)]
OptionalText = Annotated[str | None, Body(embed=True, max_length=20_000)]


def approval_routes(approvals: ApprovalStore) -> APIRouter:
    routes = APIRouter(prefix="/approvals")

    async def decide(
        id: str, by: Actor, decision: Decision, reply: str | None, secrets: dict[str, str] | None = None
    ) -> Response:
        return as_json(await asyncio.to_thread(approvals.decide, id, decision, reply, secrets or {}, by=by))

    @routes.get("")
    async def list_approvals(page: Page, all: bool = False) -> Response:
        """The pending calls and questions. With `all`, also those that ended in the last day."""
        listed = page.of(await asyncio.to_thread(approvals.sizes, everything=all))
        return await as_list(page.request, approvals.described(listed), page.headers)

    @routes.get("/count")
    async def count_approvals() -> Response:
        """How many calls and questions are pending."""
        return as_json({"pending": await asyncio.to_thread(approvals.count_pending)})

    @routes.get("/ended")
    async def list_ended_approvals(limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Response:
        """Who decided what, and what expired, in the last day. The latest comes first, and arguments are summarized."""
        return as_json(await asyncio.to_thread(approvals.list_ended, limit))

    @routes.post("/{id}/approve")
    async def approve(
        id: str, by: Admin, secrets: Annotated[dict[str, str] | None, Body(embed=True)] = None
    ) -> Response:
        """To approve an install, also give the `secrets` that its request lists."""
        return await decide(id, by, "approved", None, secrets)

    @routes.post("/{id}/deny")
    async def deny(id: str, by: Admin, reason: OptionalText = None) -> Response:
        return await decide(id, by, "denied", reason)

    @routes.post("/{id}/answer")
    async def answer(id: str, by: Admin, answer: Text) -> Response:
        return await decide(id, by, "answered", answer)

    return routes

"""The management routes for agents and for what waits for a person."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Response

from toolscore.gateway.hub import Hub
from toolscore.kit.errors import UsageError
from toolscore.protocol.messages import JsonObject
from toolscore.store.approvals import Decision
from toolscore.store.home import DEFAULT_AGENT
from toolscore.web.bodies import as_json

Text = Annotated[str, Body(embed=True, max_length=20_000)]
OptionalText = Annotated[str | None, Body(embed=True, max_length=20_000)]


def people_routes(hub: Hub) -> APIRouter:
    routes, store = APIRouter(), hub.store

    async def decide(
        request: str, decision: Decision, reply: str | None, secrets: dict[str, str] | None = None
    ) -> Response:
        return as_json(await asyncio.to_thread(store.approvals.decide, request, decision, reply, secrets or {}))

    @routes.get("/agents")
    async def list_agents() -> list[JsonObject]:
        """Each with the policy that holds for it. No key is ever listed."""
        known = [(each.name, each.revoked_at) for each in await asyncio.to_thread(store.agents.list)]
        return [
            {
                "name": name,
                "state": "revoked" if revoked else "active",
                "policy": (policy := hub.policies.of(name)).settings.model_dump(by_alias=True, exclude_defaults=True),
                "tools": sum(not tool.withheld for tool in policy.table(hub.catalog.tools_of(name)).values()),
            }
            for name, revoked in [(DEFAULT_AGENT, None), *known]
        ]

    @routes.post("/agents", status_code=201)
    async def add_agent(name: Text) -> JsonObject:
        """The key is not stored, so this is the only time that it is shown."""
        return {"name": name, "key": await asyncio.to_thread(store.agents.add, name)}

    @routes.delete("/agents/{agent}", status_code=204)
    async def revoke_agent(agent: str) -> None:
        if agent == DEFAULT_AGENT:
            raise UsageError("The default agent's key is the home's. Run `toolscore agents revoke default` there.")
        await asyncio.to_thread(store.agents.revoke, agent)

    @routes.get("/approvals")
    async def list_approvals(all: bool = False) -> Response:
        """The calls and questions that are pending; with `all`, the last day's others too."""
        return as_json(await asyncio.to_thread(store.approvals.listed, everything=all))

    @routes.post("/approvals/{id}/approve")
    async def approve(id: str, secrets: Annotated[dict[str, str] | None, Body(embed=True)] = None) -> Response:
        """An install takes the `secrets` that its request lists."""
        return await decide(id, "approved", None, secrets)

    @routes.post("/approvals/{id}/deny")
    async def deny(id: str, reason: OptionalText = None) -> Response:
        return await decide(id, "denied", reason)

    @routes.post("/approvals/{id}/answer")
    async def answer(id: str, answer: Text) -> Response:
        return await decide(id, "answered", answer)

    return routes

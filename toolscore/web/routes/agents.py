"""The admin routes for agents and their keys."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body

from toolscore.common.errors import UsageError
from toolscore.common.threads import paced
from toolscore.gateway.auth.policy import Policies
from toolscore.gateway.caller_view import CallerView
from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject
from toolscore.registry.catalog import Catalog
from toolscore.store.agents import AgentStore
from toolscore.store.home import DEFAULT_AGENT
from toolscore.web.auth.actors import Admin
from toolscore.web.lists import Page


def agent_routes(agents: AgentStore, policies: Policies, catalog: Catalog) -> APIRouter:
    routes = APIRouter(prefix="/agents")

    async def describe(name: str, created_at: float | None, revoked_at: float | None) -> JsonObject:
        policy = policies.of(name)
        tools = await CallerView(catalog, policies, Identity(name)).load_tools()
        return {
            "name": name,
            "state": "revoked" if revoked_at else "active",
            "createdAt": created_at,
            "revokedAt": revoked_at,
            "policy": policy.settings.model_dump(by_alias=True, exclude_defaults=True),
            "tools": len(tools.names_served),
        }

    @routes.get("")
    async def list_agents(page: Page) -> list[JsonObject]:
        """Every agent, with the policy that applies to it. Keys are never listed."""
        stored = await asyncio.to_thread(agents.list)
        others = [await describe(each.name, each.created_at, each.revoked_at) async for each in paced(stored)]
        return page.of([await describe(DEFAULT_AGENT, created_at=None, revoked_at=None), *others])

    @routes.post("", status_code=201)
    async def add_agent(name: Annotated[str, Body(embed=True, max_length=20_000)], by: Admin) -> JsonObject:
        """The key is not stored, so this is the only time that it is shown."""
        return {"name": name, "key": await asyncio.to_thread(agents.add, name, by)}

    @routes.delete("/{agent}", status_code=204)
    async def revoke_agent(agent: str, by: Admin) -> None:
        if agent == DEFAULT_AGENT:
            raise UsageError("The default agent's key is the home's. Run `toolscore agents revoke default` there.")
        await asyncio.to_thread(agents.revoke, agent, by)

    return routes

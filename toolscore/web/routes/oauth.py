"""The OAuth routes of sign-in, and those on which a person gives and withdraws consent."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, StrictBool

from toolscore.common.egress.rules import EgressRules
from toolscore.common.text import iso_time
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.manifest.schema.sign_in import SignInSettings
from toolscore.protocol.messages import JsonObject
from toolscore.store.sign_in.grants import Grant
from toolscore.store.store import Store
from toolscore.web.auth.access import AccessControl
from toolscore.web.bodies import body_schema, read_model

if TYPE_CHECKING:
    from toolscore.web.sign_in.endpoints import OAuthEndpoints


class Decision(BaseModel):
    """A person's answer to a client's request."""

    allow: StrictBool


def sign_in_routes(store: Store, access: AccessControl, egress_rules: Callable[[], EgressRules]) -> APIRouter:
    @cache
    def endpoints() -> "OAuthEndpoints":
        from toolscore.web.sign_in.endpoints import OAuthEndpoints  # here, so that only sign-in pays for Authlib

        return OAuthEndpoints(store, egress_rules)

    if access.keys.sign_in:
        endpoints()  # now, because the routes are built in a thread and a request would do it on the event loop
    routes = APIRouter()
    routes.include_router(_oauth_routes(access.keys, endpoints))
    routes.include_router(_consent_routes(access, endpoints), prefix="/api/v1", tags=["agent"])
    routes.include_router(_client_routes(store, access), prefix="/api/v1", tags=["agent"])
    return routes


def sign_in_settings(keys: KeyChecker) -> SignInSettings:
    if keys.sign_in is None:
        raise HTTPException(404, 'This gateway has no sign-in. For that, set "signIn" in its manifest.')
    return keys.sign_in


def _oauth_routes(keys: KeyChecker, endpoints: Callable[[], "OAuthEndpoints"]) -> APIRouter:
    async def current_settings() -> SignInSettings:
        return sign_in_settings(keys)

    routes = APIRouter(include_in_schema=False)
    Settings = Annotated[SignInSettings, Depends(current_settings)]

    @routes.get("/.well-known/oauth-authorization-server{_:path}")  # older clients add the MCP route's path
    async def read_metadata(settings: Settings) -> JsonObject:
        return endpoints().metadata(settings)

    @routes.post("/oauth/register")
    async def register(request: Request, _: Settings) -> Response:
        return await endpoints().register(request)

    @routes.get("/oauth/authorize")
    async def authorize(request: Request, settings: Settings) -> Response:
        return await endpoints().authorize(settings, request)

    @routes.post("/oauth/token")
    async def issue_tokens(request: Request, settings: Settings) -> Response:
        return await endpoints().issue_tokens(settings, request)

    @routes.post("/oauth/revoke")
    async def revoke(request: Request, settings: Settings) -> Response:
        return await endpoints().revoke(settings, request)

    return routes


def _consent_routes(access: AccessControl, endpoints: Callable[[], "OAuthEndpoints"]) -> APIRouter:
    routes = APIRouter()
    Agent = Annotated[str, Depends(access.calling_agent)]

    @routes.get("/consent")
    async def read_consent_request(request: Request, agent: Agent) -> JsonObject:
        """Who asks for what. The query is that of the client's authorization request."""
        settings = sign_in_settings(access.keys)
        return {"agent": agent, **await endpoints().describe_request(settings, request)}

    @routes.post("/consent", openapi_extra=body_schema(Decision))
    async def decide(request: Request, agent: Agent) -> JsonObject:
        """Allow or deny the authorization request in the query. The answer says where to send the browser."""
        settings = sign_in_settings(access.keys)
        decision = await read_model(request, Decision, '{"allow": true}')
        return {"redirect": await endpoints().decide(settings, request, agent if decision.allow else None)}

    return routes


def _client_routes(store: Store, access: AccessControl) -> APIRouter:
    routes = APIRouter()
    Agent = Annotated[str, Depends(access.calling_agent)]

    @routes.get("/clients")
    def list_clients(agent: Agent) -> list[JsonObject]:
        """The clients that are connected as this agent by sign-in, newest first."""
        return [_describe(grant) for grant in store.grants.of_agent(agent)]

    @routes.delete("/clients/{id}", status_code=204)
    def disconnect_client(agent: Agent, id: str) -> None:
        """Disconnect a client. Its tokens stop working, and its open streams and running calls end."""
        grant = next((each for each in store.grants.of_agent(agent) if each.id == id), None)
        if grant is None:
            raise HTTPException(404, "No client with that id is connected. GET /api/v1/clients lists them.")
        store.grants.end(grant, "the person disconnected it")

    return routes


def _describe(grant: Grant) -> JsonObject:
    return {
        "id": grant.id,
        "name": grant.consent.client_name,
        "clientId": grant.consent.client_id,
        "redirectUri": grant.consent.redirect_uri,
        "resource": grant.consent.resource,
        "connectedAt": iso_time(grant.created),
        "renewedAt": iso_time(grant.renewed or grant.created),
        "expiresAt": iso_time(grant.expires),
    }

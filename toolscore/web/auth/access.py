"""What the REST routes depend on: an agent's key or login, or an admin's token or login."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeAlias

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolscore.gateway.auth.keys import KeyChecker
from toolscore.store.home import is_named_admin_token
from toolscore.web.auth.actors import local_user, set_actor
from toolscore.web.auth.callers import authenticate, bearer_token
from toolscore.web.auth.logins import BrowserLogins, Login, admin_named
from toolscore.web.connections.claims import ADMIN_OWNER, claim_connection

PROOF_HEADER = "x-toolscore-proof"

# A FastAPI dependency that gives the agent whom a request is for.
AgentDependency: TypeAlias = Callable[..., Awaitable[str]]

_Bearer = HTTPAuthorizationCredentials | None
AgentKey = Annotated[_Bearer, Depends(HTTPBearer(scheme_name="agentKey", auto_error=False))]
AdminToken = Annotated[_Bearer, Depends(HTTPBearer(scheme_name="adminToken", auto_error=False))]


def key_of(request: Request) -> bytes | None:
    return bearer_token(dict(request.headers.raw).get(b"authorization"))


class AccessControl:
    """The FastAPI dependencies that find a request's agent, or that require the admin."""

    def __init__(
        self, keys: KeyChecker, admin_logins: BrowserLogins, person_logins: BrowserLogins, *, require_key: bool
    ) -> None:
        self.keys = keys
        self.admin_logins = admin_logins
        self.person_logins = person_logins
        self.requires_key = require_key

    async def calling_agent(self, request: Request, _: AgentKey) -> str:
        """The agent whose key the request has, or the person who is logged in to the page that sent it."""
        key = key_of(request)
        if key is None and PROOF_HEADER in request.headers and (login := await _login(request, self.person_logins)):
            await claim_connection(request.scope, login.name)
            return login.name
        if key and self.keys.is_local(key):
            set_actor(request, local_user(request))
        return await authenticate(key, request.scope, self.keys, require_key=self.requires_key)

    async def named_agent(self, agent: str) -> str:
        return await self.keys.agent_named(agent)

    async def require_admin(self, request: Request, _: AdminToken) -> None:
        token = key_of(request)
        if token is None and (login := await _login(request, self.admin_logins)):
            set_actor(request, admin_named(login.name))
        elif token and (admin := await self.keys.admin_for_token(token)):
            set_actor(request, local_user(request) if self.keys.is_local(token) else admin)
        else:
            reason = "This needs the admin token: TOOLSCORE_ADMIN_TOKEN, or the file admin-token in the home."
            if token and is_named_admin_token(token.decode(errors="replace")):
                reason = "This administrator's token is unknown or revoked. `toolscore admins add NAME` makes another."
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})
        await claim_connection(request.scope, ADMIN_OWNER)


async def _login(request: Request, logins: BrowserLogins) -> Login | None:
    cookie = request.cookies.get(logins.cookie_name)
    login = await asyncio.to_thread(logins.find, cookie) if cookie else None
    # SameSite is not enough: a page on another port of this host counts as the same site.
    if login and not logins.is_proof_of(login, request.headers.get(PROOF_HEADER, "")):
        reason = "A login counts only for requests from the page that made it. Log in again."
        raise HTTPException(403, reason, {"WWW-Authenticate": "Bearer"})
    return login

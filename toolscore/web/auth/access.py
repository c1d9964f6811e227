"""What the REST routes depend on: an agent's key, or the admin's token or login."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeAlias

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolscore.gateway.auth.keys import KeyChecker
from toolscore.web.auth.callers import authenticate, bearer_token
from toolscore.web.auth.logins import DashboardLogins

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

    def __init__(self, keys: KeyChecker, logins: DashboardLogins, *, require_key: bool) -> None:
        self.keys = keys
        self.logins = logins
        self.requires_key = require_key

    async def calling_agent(self, request: Request, _: AgentKey) -> str:
        return await authenticate(key_of(request), request.scope, self.keys, require_key=self.requires_key)

    async def named_agent(self, agent: str) -> str:
        return await self.keys.agent_named(agent)

    async def require_admin(self, request: Request, _: AdminToken) -> None:
        session = request.cookies.get(self.logins.cookie_name, "")
        if (token := key_of(request)) is None and self.logins.is_valid("session", session):
            self._require_own_page(request, session)
        elif token is None or not self.keys.is_admin(token):
            reason = "This needs the admin token: TOOLSCORE_ADMIN_TOKEN, or the file admin-token in the home."
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    def _require_own_page(self, request: Request, session: str) -> None:
        """SameSite is not enough: a page on another port of this host counts as the same site."""
        proof = request.headers.get(PROOF_HEADER, "").encode("latin-1")
        if not hmac.compare_digest(proof, self.logins.proof(session).encode()):
            reason = "A login counts only for requests from the dashboard's own page. Log in again."
            raise HTTPException(403, reason, {"WWW-Authenticate": "Bearer"})

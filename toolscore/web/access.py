"""What the REST routes depend on: an agent's key, or the admin's token or login."""

import hmac
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolscore.gateway.keys import Keys
from toolscore.web.callers import bearer, identify
from toolscore.web.logins import Logins

PROOF_HEADER = "x-toolscore-proof"

_Bearer = HTTPAuthorizationCredentials | None
AgentKey = Annotated[_Bearer, Depends(HTTPBearer(scheme_name="agentKey", auto_error=False))]
AdminToken = Annotated[_Bearer, Depends(HTTPBearer(scheme_name="adminToken", auto_error=False))]


def key_of(request: Request) -> bytes | None:
    return bearer(dict(request.headers.raw).get(b"authorization"))


class Access:
    def __init__(self, keys: Keys, logins: Logins, *, auth: bool) -> None:
        self.keys = keys
        self.logins = logins
        self.needs_keys = auth

    async def calling_agent(self, request: Request, _: AgentKey) -> str:
        return await identify(key_of(request), request.scope, self.keys, auth=self.needs_keys)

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

"""Logging a person in to their own page through the OpenID provider."""

import logging
import os
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from toolscore.common.text import visible
from toolscore.common.threads import in_thread
from toolscore.protocol.messages import JsonObject
from toolscore.protocol.server.tokens import TokenSigner
from toolscore.store.cipher import derive_key
from toolscore.store.store import Store
from toolscore.web.auth.access import AccessControl
from toolscore.web.routes.logins import log_in
from toolscore.web.routes.oauth import sign_in_settings
from toolscore.web.routes.pages import PAGE_HEADERS
from toolscore.web.sign_in.people import LoginRefused, agent_of_person

if TYPE_CHECKING:
    from toolscore.web.sign_in.provider import OpenIdProvider

logger = logging.getLogger("toolscore")

CALLBACK_PATH = "/oauth/callback"
LOGIN_SECONDS = 900


def openid_routes(store: Store, access: AccessControl) -> APIRouter:
    routes, keys = APIRouter(include_in_schema=False), access.keys
    signer = TokenSigner(derive_key(store.home, "openid logins"))
    known: list[OpenIdProvider] = []

    def current_provider() -> tuple[str, "OpenIdProvider"]:
        """The gateway's address, and the provider that the manifest now names."""
        from toolscore.web.sign_in.provider import OpenIdProvider

        settings = sign_in_settings(keys)
        if settings.oidc is None:
            raise HTTPException(404, 'This gateway has no OpenID provider. For one, set "signIn.oidc" in its manifest.')
        if not known or known[0].settings != settings.oidc:
            known[:] = [OpenIdProvider(settings.oidc)]
        return settings.url, known[0]

    @routes.get("/me/login")
    async def read_ways_to_log_in() -> JsonObject:
        """What the login form needs to know."""
        settings = keys.sign_in
        oidc = settings.oidc if settings else None
        provider = oidc and (oidc.name or urlsplit(oidc.issuer).hostname)
        return {"signInUrl": settings and settings.url, "provider": provider}

    @routes.post("/me/login/provider")
    async def start_login() -> Response:
        url, provider = current_provider()
        secret = os.urandom(32).hex()
        try:
            response = JSONResponse({"redirect": await provider.login_url(secret, url + CALLBACK_PATH)})
        except LoginRefused as refused:
            raise HTTPException(502, str(refused)) from None
        cookie = signer.sign((secret, time.time() + LOGIN_SECONDS), url)
        return _with_cookie(response, url, cookie, LOGIN_SECONDS)

    @routes.get(CALLBACK_PATH)
    async def finish_login(request: Request) -> Response:
        url, provider = current_provider()
        cookie = signer.verify(request.cookies.get(_cookie_name(url), ""), url, tuple[str, float])
        try:
            if cookie is None or cookie[1] < time.time():
                raise LoginRefused("This login was started in another browser, or too long ago.")
            claims = await provider.claims(cookie[0], url + CALLBACK_PATH, dict(request.query_params))
            agent = await in_thread(agent_of_person, store, provider.settings, keys.jwt, claims)
        except LoginRefused as refused:
            if cookie:
                logger.warning("A login through the OpenID provider was refused: %s", visible(str(refused)))
            return PlainTextResponse(
                f"You are not logged in. {refused}\n\nTo try again, open {url}/me", 403, PAGE_HEADERS
            )
        return _with_cookie(await log_in(request, access.person_logins, agent, page=f"{url}/me"), url, "", 0)

    return routes


def _cookie_name(url: str) -> str:
    """With the prefix, a page on another subdomain, such as a preview, cannot plant a login of its own."""
    return "__Host-toolscore-openid" if url.startswith("https:") else "toolscore-openid"


def _with_cookie(response: Response, url: str, cookie: str, seconds: int) -> Response:
    is_secure = url.startswith("https:")
    response.set_cookie(_cookie_name(url), cookie, max_age=seconds, secure=is_secure, httponly=True, samesite="lax")
    return response

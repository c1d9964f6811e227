"""Logging a person in at an OpenID provider, with the authorization code flow and PKCE."""

import asyncio
import hmac
import time
from typing import Any
from urllib.parse import quote

import httpx2
from authlib.common.urls import add_params_to_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from toolscore.common.errors import Failure
from toolscore.common.text import shorten
from toolscore.common.threads import in_thread
from toolscore.gateway.auth.errors import InvalidToken
from toolscore.gateway.auth.jwt_verifier import JwtVerifier
from toolscore.manifest.schema.agents import JwtSettings
from toolscore.manifest.schema.sign_in import OidcSettings, is_secure_url
from toolscore.upstream.transports.http import new_client
from toolscore.web.sign_in.people import LoginRefused

REQUEST_SECONDS = 10
METADATA_FRESH_SECONDS = 300


class OpenIdProvider:
    """One provider. A login's `secret` is kept by the browser, and its state, nonce and verifier all derive from it."""

    def __init__(self, settings: OidcSettings) -> None:
        self.settings = settings
        self._metadata: dict[str, Any] = {}
        self._fresh_until = 0.0
        self._verifier: JwtVerifier | None = None

    async def login_url(self, secret: str, redirect_uri: str) -> str:
        metadata = await self._discover()
        offered = metadata.get("scopes_supported")
        usual = [each for each in ("email", "profile") if not isinstance(offered, list) or each in offered]
        parameters = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(dict.fromkeys(["openid", *usual, *self.settings.scopes])),
            "state": _derive(secret, "state"),
            "nonce": _derive(secret, "nonce"),
            "code_challenge": create_s256_code_challenge(_derive(secret, "verifier")),
            "code_challenge_method": "S256",
        }
        return add_params_to_uri(metadata["authorization_endpoint"], list(parameters.items()))

    async def claims(self, secret: str, redirect_uri: str, answer: dict[str, str]) -> dict[str, Any]:
        """What the provider says of the person. `answer` is the query with which it sent their browser back."""
        if not hmac.compare_digest(answer.get("state", "").encode(), _derive(secret, "state").encode()):
            raise LoginRefused("This answer is for another login than the last one that this browser started.")
        if answer.get("iss", self.settings.issuer) != self.settings.issuer:
            raise LoginRefused("The answer came from another provider.")
        if "code" not in answer:
            raise LoginRefused(f"The provider did not log you in: {_error_in(answer)}")
        metadata = await self._discover()
        tokens = await self._redeem(metadata, answer["code"], secret, redirect_uri)
        claims = await self._verify(metadata, str(tokens.get("id_token", "")), secret)
        # Many providers put the address and the groups only in UserInfo.
        if metadata.get("userinfo_endpoint") and self._needed_claims() - claims.keys():
            headers = {"authorization": f"Bearer {tokens.get('access_token')}"}
            more = await _request("GET", metadata["userinfo_endpoint"], headers=headers)
            if more.get("sub") != claims["sub"]:
                raise LoginRefused("The provider described another person than the one who logged in.")
            if "email" in claims and more.get("email") != claims["email"]:
                more.pop("email_verified", None)  # it is about another address
            claims = more | claims
        return claims

    def _needed_claims(self) -> set[str]:
        settings = self.settings
        needed = {settings.agent_claim or "email", *settings.allowed_claims}
        return needed | {"email", "email_verified"} if "email" in needed or settings.allowed_domains else needed

    async def _redeem(self, metadata: dict[str, Any], code: str, secret: str, redirect_uri: str) -> dict[str, Any]:
        client_id, client_secret = self.settings.client_id, self.settings.client_secret
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri, "client_id": client_id}
        form["code_verifier"] = _derive(secret, "verifier")
        basic = None
        methods = metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        if client_secret and "client_secret_basic" in methods:
            basic = quote(form.pop("client_id"), safe=""), quote(client_secret, safe="")
        elif client_secret:
            form["client_secret"] = client_secret
        return await _request("POST", metadata["token_endpoint"], data=form, auth=basic)

    async def _verify(self, metadata: dict[str, Any], id_token: str, secret: str) -> dict[str, Any]:
        client_id = self.settings.client_id
        expected = JwtSettings.model_validate(
            {"issuer": self.settings.issuer, "audience": client_id, "jwksUrl": metadata["jwks_uri"]}
        )
        if self._verifier is None or self._verifier.settings != expected:
            self._verifier = JwtVerifier(expected)
        try:
            claims = await in_thread(self._verifier.claims_of, id_token.encode(), [client_id])
        except (InvalidToken, Failure) as error:
            raise LoginRefused(f"The provider's ID token is refused: {error}") from None
        if claims.get("nonce") != _derive(secret, "nonce") or claims.get("azp", client_id) != client_id:
            raise LoginRefused("The provider's ID token was made for another login.")
        if not claims.get("sub"):
            raise LoginRefused("The provider's ID token names nobody.")
        return claims

    async def _discover(self) -> dict[str, Any]:
        if time.monotonic() < self._fresh_until:
            return self._metadata
        metadata = await _request("GET", f"{self.settings.issuer.rstrip('/')}/.well-known/openid-configuration")
        if (issuer := metadata.get("issuer")) != self.settings.issuer:
            raise LoginRefused(f"The provider calls itself {issuer}, and signIn.oidc.issuer must be exactly that.")
        for name in ("authorization_endpoint", "token_endpoint", "jwks_uri", *metadata.keys() & {"userinfo_endpoint"}):
            if not is_secure_url(str(metadata.get(name))):
                raise LoginRefused(f"The provider's metadata has no https address as its {name}.")
        self._metadata, self._fresh_until = metadata, time.monotonic() + METADATA_FRESH_SECONDS
        return metadata


def _derive(secret: str, purpose: str) -> str:
    return hmac.digest(secret.encode(), purpose.encode(), "sha256").hex()


async def _request(method: str, url: str, **options: Any) -> dict[str, Any]:
    try:
        async with asyncio.timeout(REQUEST_SECONDS), new_client(httpx2.URL(url)) as http:
            response = await http.request(method, url, **options)
        said = response.json()
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise LoginRefused(f"The provider cannot be reached at {url} ({type(error).__name__}).") from None
    except ValueError:
        said = None
    if not isinstance(said, dict):
        raise LoginRefused(f"The provider gave no JSON at {url}. An administrator should check signIn.oidc.")
    if not response.is_success:
        raise LoginRefused(f"The provider refused the gateway's request: {_error_in(said)}")
    return said


def _error_in(said: dict[str, Any]) -> str:
    return shorten(" ".join(str(said[name]) for name in ("error", "error_description") if name in said), 300)

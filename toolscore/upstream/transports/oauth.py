"""OAuth for a remote server, by the `mcp` SDK, with the tokens kept as secrets."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import replace

import httpx2
from mcp.client import oauth

from toolscore.common.addresses import is_loopback
from toolscore.manifest.schema.server import OAuthSettings
from toolscore.protocol.client.transport import NotSent
from toolscore.store.secrets import SecretStore
from toolscore.upstream.transports.login import login_advice, secret_prefix

TOKEN_CACHE_SECONDS = 5.0  # so that a call need not read the store


class OAuthSecrets:
    """The SDK's `OAuthStore`. Its compare-and-set lets gateways that share a home refresh a token once."""

    def __init__(self, secrets: SecretStore, url: str) -> None:
        self._secrets = secrets
        self._prefix = secret_prefix(url)

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return _unexpired(await asyncio.to_thread(self._secrets.get, self._name(key)))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        def swap() -> bool:
            name = self._name(key)
            stored = self._secrets.get(name)
            wrapped = None if value is None else json.dumps({"value": value, "expires": ttl and time.time() + ttl})
            return _unexpired(stored) == expected and self._secrets.swap(name, stored, wrapped)

        return await asyncio.to_thread(swap)

    def _name(self, key: oauth.StoreKey) -> str:
        return f"{self._prefix}{key.kind}/{str(key)[-16:]}"


def _unexpired(stored: str | None) -> str | None:
    wrapped = json.loads(stored) if stored else {}
    return None if (wrapped.get("expires") or float("inf")) < time.time() else wrapped.get("value")


class OAuthLogin:
    """The `TokenSource` of a server that the user has logged in to. It also does the logging in and out."""

    def __init__(
        self,
        server_name: str,
        url: str,
        headers: Mapping[str, str],
        settings: OAuthSettings | None,
        secrets: SecretStore,
    ) -> None:
        self.advice = login_advice(server_name)
        self._headers = headers
        self._settings = settings
        self._secrets = secrets
        self._url = url
        self._scopes_name = f"{secret_prefix(self._url)}scopes"
        self._auth: oauth.UserAuth | None = None
        self._token: tuple[str, float] | None = None

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        if self._token and rejection is None and time.monotonic() < self._token[1]:
            return self._token[0]
        sent = rejection.request.headers.get("authorization", "").removeprefix("Bearer ") if rejection else None
        challenge = oauth.Challenge.from_response(rejection, self._url) if rejection else None
        try:
            token = await (await self._user_auth()).get_access_token(rejected_token=sent, challenge=challenge)
        except oauth.OAuthUnavailableError as error:
            raise NotSent(f"needs a new token, and its authorization server gave none: {error}.") from None
        except oauth.OAuthError:
            self._token = None
            if challenge and challenge.insufficient_scope and challenge.scopes:  # the next login asks for these
                earlier = await asyncio.to_thread(self._secrets.get, self._scopes_name)
                scopes = " ".join(dict.fromkeys([*(earlier or "").split(), *challenge.scopes]))
                await asyncio.to_thread(self._secrets.swap, self._scopes_name, earlier, scopes)
            return None
        self._token = token, time.monotonic() + TOKEN_CACHE_SECONDS
        return token

    async def log_in(self) -> None:
        # The server's refusal says where its metadata is, and which scopes it wants.
        probe = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        headers = {**self._headers, "accept": "application/json, text/event-stream"}
        async with self._http_client() as http, http.stream("POST", self._url, json=probe, headers=headers) as refusal:
            challenge = oauth.Challenge.from_response(refusal, self._url)
        if challenge and (wanted := await asyncio.to_thread(self._secrets.get, self._scopes_name)):
            scopes = dict.fromkeys([*challenge.scopes, *wanted.split()])
            challenge = oauth.Challenge(server_url=self._url, params={**challenge.params, "scope": " ".join(scopes)})
        await oauth.authorize_in_browser(await self._user_auth(), challenge)

    async def log_out(self) -> None:
        await (await self._user_auth()).delete_tokens()
        for name in self._secrets.list():
            if name.startswith(secret_prefix(self._url)):
                self._secrets.remove(name)

    async def _user_auth(self) -> oauth.UserAuth:
        if self._auth is None:
            given = self._settings
            port = given and given.callback_port
            settings = oauth.ServerSettings(
                scopes=given.scopes if given else None,
                redirect_uri=f"http://localhost:{port}/callback" if port else None,
                allow_fixed_redirect_uri=bool(port),
            )
            auth = self._build(settings)
            if given and given.client_id:
                # The secret goes only to the issuer that was found at login, whatever the server says later.
                tokens = await auth.get_tokens()
                issuer = (tokens or await auth.discover()).authorization_server.issuer
                client = oauth.RegisteredClient(
                    issuer=issuer, client_id=given.client_id, client_secret=given.client_secret
                )
                auth = self._build(replace(settings, client=client))
            self._auth = auth
        return self._auth

    def _http_client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(trust_env=not is_loopback(httpx2.URL(self._url).host), timeout=30)

    def _build(self, settings: oauth.ServerSettings) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "ToolScore",
            store=OAuthSecrets(self._secrets, self._url),
            authorization_handler=_refuse_authorization,
            server_settings={self._url: settings},
            http_client_factory=self._http_client,
        )
        return app.auth(self._url, user_id="toolscore")


async def _refuse_authorization(auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
    """The SDK wants a handler. A gateway opens no browser by itself: only `toolscore login` does."""
    raise oauth.AuthorizationRequiredError

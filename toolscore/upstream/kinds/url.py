"""A "url" server: a remote one, reached over Streamable HTTP or the older HTTP+SSE.

The HTTP client and the OAuth SDK are slow to import, so they are imported only when a server needs them.
"""

from functools import partial
from typing import TYPE_CHECKING

from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.oauth import OAuthSettings
from toolscore.manifest.schema.section import NonEmpty, Text
from toolscore.manifest.schema.server import (
    Expanded,
    Identifying,
    Restarting,
    ServerSettings,
    find_secrets,
)
from toolscore.manifest.schema.validation import (
    check_address,
    check_headers,
)
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.negotiation import WrongEra
from toolscore.protocol.client.transport import Rejected
from toolscore.protocol.eras import Era
from toolscore.upstream.kinds.connector import ConnectOptions, Connector

if TYPE_CHECKING:
    from toolscore.store.secrets import SecretStore
    from toolscore.upstream.transports.http import TokenSource
    from toolscore.upstream.transports.oauth.client import OAuthLogin


class UrlSettings(ServerSettings):
    """The keys of a "url" server."""

    kind = "url"
    is_remote = True
    transport_types = ("http", "sse")

    url: Identifying[Expanded[NonEmpty]]
    headers: Identifying[Expanded[dict[str, Text]]] = {}
    oauth: Restarting[Expanded[OAuthSettings | None]] = None

    @property
    def has_authorization_header(self) -> bool:
        return any(name.lower() == "authorization" for name in self.headers)

    @property
    def logs_in_each_agent(self) -> bool:
        return self.oauth is not None and self.oauth.per_agent

    def check_keys(self) -> list[KeyProblem]:
        problems = super().check_keys() + _under_oauth(self.oauth.check_keys() if self.oauth else [])
        if self.logs_in_each_agent and self.has_authorization_header:
            problems.append((("oauth", "perAgent"), "The Authorization header would replace each login. Remove one."))
        return problems

    def check_values(self) -> list[KeyProblem]:
        problems = check_address("url", self.url) + check_headers(self.headers) + super().check_values()
        return problems + _under_oauth(self.oauth.check_values() if self.oauth else [])

    def literal_secrets(self) -> list[str]:
        return find_secrets({**self.env, **self.headers}, [self.url]) + (self.oauth.secrets if self.oauth else [])


def _under_oauth(problems: list[KeyProblem]) -> list[KeyProblem]:
    return [(("oauth", *key), text) for key, text in problems]


class UrlConnector(Connector[UrlSettings]):
    """Tries Streamable HTTP and then HTTP+SSE, unless the entry's "type" names one of them."""

    settings_model = UrlSettings

    @property
    def checks_param_headers(self) -> bool:
        return self.era is Era.STATELESS

    async def _connect(self, options: ConnectOptions) -> Client:
        from toolscore.upstream.transports.http import CHECK_THE_KEY, RemoteEndpoint
        from toolscore.upstream.transports.sse import SseTransport
        from toolscore.upstream.transports.streamable import StreamableTransport

        settings = self.settings
        # A server that an agent added does not get the user's login, and reaches no further than a sandbox could.
        login = None if self.entry.addition else self._login()
        egress_rules = self._workspaces.sandboxes.rules if self.entry.addition else None
        advice = "Each agent logs in to it for itself." if settings.logs_in_each_agent else CHECK_THE_KEY

        def endpoint() -> RemoteEndpoint:
            return RemoteEndpoint(settings.url, settings.headers, login, egress_rules, advice=advice)

        refusal = None
        if settings.type != "sse":
            try:
                return await self._open(StreamableTransport(endpoint()), options, self._required_era(options))
            except WrongEra as error:
                if settings.type or options.era:
                    raise
                refusal = error
        try:
            return await self._open(SseTransport(endpoint()), options, Era.HANDSHAKE)
        except Rejected as error:
            raise refusal or error from None

    def _login(self) -> "TokenSource | None":
        from toolscore.upstream.transports.oauth.stored_login import AgentLogin, StoredLogin

        settings, holder = self.settings, self.entry.holder
        if settings.logs_in_each_agent and holder:
            own = self._store.agent_secrets.of(holder.agent)
            return AgentLogin(settings.url, self._store, own, partial(oauth_login, settings, own), holder.recent)
        # A shared login must not stand in for an agent's credential, so it is used only if the entry asks for one.
        if self.entry.is_per_agent and (settings.oauth is None or settings.logs_in_each_agent):
            return None
        if settings.has_authorization_header:
            return None
        load = partial(oauth_login, settings, self._store.secrets)
        needs_browser = settings.oauth is None or settings.oauth.needs_browser
        return StoredLogin(self.entry.name, settings.url, self._store, load, needs_browser=needs_browser)


def oauth_login(settings: UrlSettings, secrets: "SecretStore") -> "OAuthLogin":
    from toolscore.upstream.transports.oauth.client import OAuthLogin

    return OAuthLogin(settings.url, settings.headers, settings.oauth or OAuthSettings(), secrets)

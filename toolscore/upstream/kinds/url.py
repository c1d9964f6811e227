"""A "url" server: a remote one, reached over Streamable HTTP or the older HTTP+SSE.

The HTTP client and the OAuth SDK are slow to import, so they are imported only when a server needs them.
"""

import asyncio
from typing import TYPE_CHECKING

from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.section import NonEmpty, Text
from toolscore.manifest.schema.server import (
    Expanded,
    Identifying,
    OAuthSettings,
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
    from toolscore.upstream.transports.oauth import OAuthLogin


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

    def check_values(self) -> list[KeyProblem]:
        return check_address("url", self.url) + check_headers(self.headers) + super().check_values()

    def literal_secrets(self) -> list[str]:
        return find_secrets({**self.env, **self.headers}, [self.url])


class UrlConnector(Connector[UrlSettings]):
    """Tries Streamable HTTP and then HTTP+SSE, unless the entry's "type" names one of them."""

    settings_model = UrlSettings

    async def _connect(self, options: ConnectOptions) -> Client:
        from toolscore.upstream.transports.http import RemoteEndpoint
        from toolscore.upstream.transports.sse import SseTransport
        from toolscore.upstream.transports.streamable import StreamableTransport

        settings = self.settings
        # A server that an agent added does not get the user's login, and reaches no further than a sandbox could.
        login = None if self.entry.addition else await self._login()
        egress_rules = self._workspaces.sandboxes.rules if self.entry.addition else None

        def endpoint() -> RemoteEndpoint:
            return RemoteEndpoint(settings.url, settings.headers, login, egress_rules)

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

    async def _login(self) -> "TokenSource | None":
        from toolscore.upstream.transports.login import NoLogin, has_stored_login

        if self.settings.has_authorization_header:
            return None
        secrets = self._store.secrets
        if not await asyncio.to_thread(has_stored_login, self.settings.url, secrets):
            return NoLogin(self.entry.name)
        # The import takes a second, which must not hold up other calls.
        return await asyncio.to_thread(oauth_login, self.entry.name, self.settings, secrets)


def oauth_login(server_name: str, settings: UrlSettings, secrets: "SecretStore") -> "OAuthLogin":
    from toolscore.upstream.transports.oauth import OAuthLogin

    return OAuthLogin(server_name, settings.url, settings.headers, settings.oauth, secrets)

"""Connecting to an "openapi" server."""

from toolscore.protocol.client.client import Client
from toolscore.protocol.eras import Era
from toolscore.upstream.kinds.connector import ConnectOptions, Connector
from toolscore.upstream.kinds.openapi.settings import OpenApiSettings


class OpenApiConnector(Connector[OpenApiSettings]):
    """Opens a transport that answers MCP requests by calling the API."""

    settings_model = OpenApiSettings
    reads_host_report = True

    async def _connect(self, options: ConnectOptions) -> Client:
        from toolscore.upstream.kinds.openapi.transport import OpenApiTransport  # HTTP and YAML are slow to import

        transport = OpenApiTransport(self.settings, self.entry.source_text, self.entry.redact.secrets)
        return await self._open(transport, options, Era.STATELESS)

"""Connecting to an "openapi" server."""

from importlib import import_module

from toolscore.common.threads import in_thread
from toolscore.protocol.client.client import Client
from toolscore.protocol.eras import Era
from toolscore.upstream.kinds.connector import ConnectOptions, Connector
from toolscore.upstream.kinds.openapi.settings import OpenApiSettings


class OpenApiConnector(Connector[OpenApiSettings]):
    """Opens a transport that answers MCP requests by calling the API."""

    settings_model = OpenApiSettings
    reads_host_report = True

    async def _connect(self, options: ConnectOptions) -> Client:
        await in_thread(import_module, "toolscore.upstream.kinds.openapi.transport")  # HTTP and YAML are slow to import
        from toolscore.upstream.kinds.openapi.transport import OpenApiTransport

        transport = OpenApiTransport(self.settings, self.entry.source_text, self.entry.redact.secrets)
        return await self._open(transport, options, Era.STATELESS)

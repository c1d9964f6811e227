"""The client that every command, the tasks and `Gateway.connect` use."""

from typing import Self

import httpx2

from toolscore.client.address import IN_PROCESS_URL, Address
from toolscore.client.http import GatewayConnection
from toolscore.client.in_process import InProcessTransport
from toolscore.client.mcp import StatelessMcpClient
from toolscore.client.rest import RestClient
from toolscore.protocol import meta_keys
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.headers import ParamHeaders, find_param_headers
from toolscore.protocol.messages import HEADER_MISMATCH, INVALID_PARAMS, JsonObject, Result, RpcError, field
from toolscore.protocol.server.reply import App


class GatewayClient:
    """A client of one gateway, to be used with `async with`.

    Tools are listed and called over MCP, which carries progress and questions. Everything else is REST: `rest` has the
    agent's routes under /api/v1, and `admin` has the routes under /api/v1/admin.
    """

    def __init__(self, address: Address, transport: httpx2.AsyncBaseTransport | None = None) -> None:
        self.url = address.url
        self.is_in_process = isinstance(transport, InProcessTransport)
        self._connection = GatewayConnection(address.url, transport, address.user)
        self._mcp = StatelessMcpClient(self._connection, address.key)
        self._param_headers: dict[str, ParamHeaders] = {}  # by tool, from the definitions seen so far
        key_refusal = f"The gateway at {address.url} refused the key. Set TOOLSCORE_KEY."
        token_refusal = f"The gateway at {address.url} refused the admin token."
        if not address.admin_token:
            token_refusal = f"Set TOOLSCORE_ADMIN_TOKEN to the admin token of the gateway at {address.url}."
        if self.is_in_process:  # it has no URL, and it made the credentials itself
            key_refusal = token_refusal = ""
        self.rest = RestClient(self._connection, "api/v1", address.key, key_refusal)
        self.admin = RestClient(self._connection, "api/v1/admin", address.admin_token, token_refusal)

    @classmethod
    def in_process(cls, app: App, *, key: str | None = None, admin_token: str | None = None) -> Self:
        """A client whose requests go straight to an ASGI application."""
        return cls(Address(IN_PROCESS_URL, key, admin_token), InProcessTransport(app))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._connection.aclose()

    def rest_under(self, prefix: str) -> RestClient:
        """A client for routes that need no credential."""
        return RestClient(self._connection, prefix, None, "")

    async def check_connection(self) -> None:
        """Raise if the gateway cannot be reached, or does not accept the key."""
        await self._mcp.request(Request("server/discover"))

    async def list_tools(self, *, wait: bool = False) -> list[JsonObject]:
        """The tools' definitions. A server that is slow to start is left out, unless `wait` is set."""
        return await self._list_tools({meta_keys.WAIT: True} if wait else {})

    async def find_tool(self, name: str) -> JsonObject | None:
        """One tool's definition. The gateway starts only the servers that could have this tool."""
        try:
            tools = await self._list_tools({meta_keys.ONLY_TOOL: name})
        except RpcError as error:
            if error.code == INVALID_PARAMS:
                return None
            raise
        return next((tool for tool in tools if tool["name"] == name), None)

    async def call_tool(
        self,
        name: str,
        arguments: JsonObject,
        *,
        workspace: str | None = None,
        run: str | None = None,
        caller: Caller | None = None,
    ) -> Result:
        """The tool's MCP result. `caller` gets its progress and logs, and answers its questions."""
        request = Request("tools/call", {"name": name, "arguments": arguments}, caller or Caller())
        query = {"workspace": workspace, "run": run}
        param_headers = self._param_headers.get(name, ())
        try:
            return await self._mcp.request(request, query, param_headers)
        except RpcError as error:
            if error.code != HEADER_MISMATCH:
                raise
            # The tool was not called. Its definition says which arguments must be repeated in headers.
            await self.find_tool(name)
            if self._param_headers.get(name, ()) == param_headers:
                raise
        return await self._mcp.request(request, query, self._param_headers[name])

    async def login_link(self) -> str:
        """A URL that logs a browser in to the dashboard."""
        link = await self.admin.post("login-link")
        return f"{self.url}{link['path']}"

    async def _list_tools(self, meta: JsonObject) -> list[JsonObject]:
        tools: dict[str, JsonObject] = {}  # by name, because the list may change between two pages
        params: JsonObject = {}
        while True:
            page = await self._mcp.request(Request("tools/list", params, meta=meta))
            for tool in field(page, "tools"):
                tools.setdefault(tool["name"], tool)
                self._param_headers[tool["name"]] = find_param_headers(tool["inputSchema"])
            cursor = field(page, "nextCursor")
            if cursor is None:
                return list(tools.values())
            params = {"cursor": cursor}

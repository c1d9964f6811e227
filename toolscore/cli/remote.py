"""A running gateway, as a command reaches it: its tools over MCP, its state over the management routes."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Any
from urllib.parse import quote, urlencode

import httpx2

from toolscore.cli.address import Address
from toolscore.common.errors import Failure
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.lists import read_list
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import find_param_headers
from toolscore.protocol.messages import JsonObject, Result
from toolscore.upstream.errors import NeedsLogin
from toolscore.upstream.transports.http import HttpEndpoint
from toolscore.upstream.transports.streamable import StreamableTransport


class Refused(Failure):
    pass


class _Uninterested:
    def on_change(self, method: str, params: JsonObject) -> None: ...
    def on_log(self, params: JsonObject, owner: str | None) -> None: ...
    def on_note(self, text: str) -> None: ...
    def on_lost(self, reason: str) -> None: ...


class RemoteAccess:
    def __init__(self, address: Address, workspace: str, run: str | None) -> None:
        self.url: str | None = address.url
        query = urlencode({"workspace": workspace, "run": run or ""})
        self._admin = HttpEndpoint(address.url, {"authorization": f"Bearer {address.admin_token}"}, None)
        self._own = HttpEndpoint(address.url, {"authorization": f"Bearer {address.key}"}, None)
        mcp = HttpEndpoint(f"{address.url}/mcp?{query}", {"authorization": f"Bearer {address.key}"}, None)
        self._client = Client(StreamableTransport(mcp), _Uninterested())
        self._is_open = False
        self._address = address
        self._others: dict[tuple[str, str | None], RemoteAccess] = {}

    async def tools(self) -> list[JsonObject]:
        return await read_list(await self._mcp(), "tools/list", None)

    async def definition(self, name: str) -> JsonObject:
        unknown = {"name": name, "inputSchema": {}}  # the gateway says best what is wrong with it
        return next((tool for tool in await self.tools() if tool["name"] == name), unknown)

    async def call(self, tool: JsonObject, arguments: JsonObject, caller: Caller) -> Result:
        request = Request("tools/call", {"name": tool["name"], "arguments": arguments}, caller)
        return await (await self._mcp()).request(request, None, find_param_headers(tool["inputSchema"]))

    def within(self, workspace: str, run: str | None) -> "RemoteAccess":
        if (workspace, run) not in self._others:
            self._others[workspace, run] = RemoteAccess(self._address, workspace, run)
        return self._others[workspace, run]

    async def search(self, query: str, limit: int, *, use_scores: bool) -> JsonObject:
        route = f"search?{urlencode({'query': query, 'limit': limit, 'scores': use_scores}, errors='replace')}"
        async with rest(self._own, "GET", route) as response:
            return dict(await body_of(response))

    async def scores(self, agent: str | None) -> list[JsonObject]:
        return list(await self.manage(f"scores?{urlencode({'agent': agent} if agent else {})}"))

    async def recording(self) -> JsonObject:
        return dict(await self.manage("records"))

    async def statuses(self) -> list[JsonObject]:
        return list(await self.manage("servers"))

    async def manifest_state(self) -> JsonObject:
        return dict(await self.manage("manifest"))

    async def login_link(self) -> str:
        return f"{self.url}{(await self.manage('login-link', 'POST'))['path']}"

    async def log(self, server: str, lines: int) -> list[str]:
        return list(await self.manage(f"servers/{quote(server, safe='')}/logs?lines={lines}"))

    async def close(self) -> None:
        await asyncio.gather(self._client.close(), self._admin.close(), self._own.close())
        await asyncio.gather(*(other.close() for other in self._others.values()))

    async def _mcp(self) -> Client:
        if not self._is_open:
            try:
                await self._client.open(only=True, first=Era.STATELESS)
            except NeedsLogin:
                raise Failure(
                    f"The gateway at {self.url} refused the key. Set TOOLSCORE_KEY to one of its keys."
                ) from None
            self._is_open = True
        return self._client

    async def manage(self, route: str, method: str = "GET", body: JsonObject | None = None) -> Any:
        async with rest(self._admin, method, f"admin/{route}", body) as response:
            return await body_of(response)

    async def download(self, route: str, file: IO[bytes]) -> None:
        async with rest(self._admin, "GET", f"admin/{route}") as response:
            async for data in response.aiter_bytes():
                file.write(data)


@asynccontextmanager
async def rest(
    gateway: HttpEndpoint, method: str, route: str, content: AsyncIterable[bytes] | JsonObject | None = None
) -> AsyncIterator[httpx2.Response]:
    url = gateway.url.join(f"{str(gateway.url).rstrip('/')}/api/v1/{route}")
    headers = {b"content-type": b"application/json"} if isinstance(content, dict) else {}
    sent = json.dumps(content).encode() if isinstance(content, dict) else content
    try:
        async with gateway.exchange(method, headers, sent, url) as response:
            if not response.is_success:
                body = await body_of(response)
                raise Failure(str(body.get("detail") or body.get("error", {}).get("message")))
            yield response
    except NeedsLogin:
        what = "admin token. Set TOOLSCORE_ADMIN_TOKEN" if route.startswith("admin/") else "key. Set TOOLSCORE_KEY"
        raise Refused(f"The gateway at {gateway.display_url.rstrip('/')} refused the {what}.") from None


async def body_of(response: httpx2.Response) -> Any:
    try:
        return json.loads(await response.aread())
    except ValueError:
        origin = f"{response.url.scheme}://{response.url.netloc.decode()}"
        raise Failure(f"What answers at {origin} is not a ToolScore gateway. Check TOOLSCORE_URL.") from None


@asynccontextmanager
async def open_remote(
    address: Address, workspace: str = "default", run: str | None = None
) -> AsyncIterator[RemoteAccess]:
    access = RemoteAccess(address, workspace, run)
    try:
        yield access
    except ServerFault as fault:
        raise Failure(f"The gateway {fault}") from None
    finally:
        await access.close()

"""The gateway that the heavy agent and the bystander share."""

import asyncio
import contextlib
import json
import sqlite3
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import httpx2

from benchmarks import gateways
from benchmarks.load import Client

ADMIN_TOKEN = "benchmark-admin"


def heavy_server(count: int, **settings: object) -> dict:
    script = Path(__file__).with_name("server.py")
    return {"command": sys.executable, "args": ["-I", "-S", str(script), str(count)], **settings}


class SharedGateway:
    """The heavy agent is `default`. The agent `bystander` may use only the server `small`."""

    def __init__(self) -> None:
        self.manifest = {
            "mcpServers": {
                "small": {"command": gateways.SERVER[0], "args": gateways.SERVER[1:]},
                "heavy": heavy_server(100),
                "registry": {"builtin": "registry"},
            },
            "agents": {"bystander": {"allow": ["small_*"]}, "*": {"allow": ["*"]}},
        }

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with gateways.started("toolscore", self._command, TOOLSCORE_ADMIN_TOKEN=ADMIN_TOKEN) as running:
            self.port, self.process = running.port, running.process
            async with self._http("/api/v1/admin", ADMIN_TOKEN) as self.admin, self._http("/api/v1") as self.rest:
                self.bystanders_key = await self.add_agent("bystander")
                yield

    async def add_agent(self, name: str) -> str:
        return (await self.admin.post("/agents", json={"name": name})).raise_for_status().json()["key"]

    async def client(self, key: str = gateways.KEY, route: str = "/mcp") -> Client:
        client = Client("stateless", self.port, key, route)
        await client.reconnect()
        return client

    async def read(self, path: str, **query: object) -> int:
        """Read an admin route to its end, and return how many bytes it had."""
        async with self.admin.stream("GET", path, params=query) as response:
            response.raise_for_status()
            return sum([len(chunk) async for chunk in response.aiter_raw()])

    def save_manifest(self) -> None:
        draft = self.home / "draft"
        draft.write_text(json.dumps(self.manifest))
        draft.replace(self.home / "mcp_servers.json")

    async def serve(self, name: str, entry: dict, tools: int | None = None) -> None:
        """Put a server in the manifest, and wait until the gateway has that many of its tools."""
        self.manifest["mcpServers"][name] = entry
        self.save_manifest()
        async with asyncio.timeout(120):
            while True:
                servers = (await self.admin.get("/servers")).json()
                if any(each["name"] == name and tools in (None, each["tools"]) for each in servers):
                    return
                await asyncio.sleep(0.25)

    @contextlib.contextmanager
    def database(self):
        with contextlib.closing(sqlite3.connect(self.home / "toolscore.db", timeout=60)) as database, database:
            yield database

    def _command(self, port: int, scratch: Path) -> list:
        command, self.home = gateways.toolscore(port, scratch), scratch
        self.save_manifest()
        return command

    def _http(self, prefix: str, key: str = gateways.KEY) -> httpx2.AsyncClient:
        address, headers = f"http://127.0.0.1:{self.port}{prefix}", {"authorization": f"Bearer {key}"}
        return httpx2.AsyncClient(base_url=address, headers=headers, timeout=300, trust_env=False)

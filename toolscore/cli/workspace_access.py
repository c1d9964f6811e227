"""Workspaces as a command reaches them: through the running gateway's routes, or by itself."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

from toolscore.cli.address import Address, find_address
from toolscore.cli.local import own_core
from toolscore.cli.options import sources_of
from toolscore.cli.output import hush_servers
from toolscore.cli.remote import Refused, body_of, rest
from toolscore.common.errors import Failure
from toolscore.gateway.identity import Identity
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.workspaces import transfers
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE, Home
from toolscore.upstream.transports.http import HttpEndpoint


class LocalWorkspaces:
    def __init__(self, workspaces: Workspaces, agent: str | None) -> None:
        self._workspaces = workspaces
        self._agent = agent

    async def listed(self) -> list[JsonObject]:
        return await transfers.list_workspaces(self._workspaces, self._agent)

    async def create(self, name: str, archive: AsyncIterable[bytes] | None) -> list[str]:
        return await transfers.create(self._workspaces, self._owner(name), archive)

    async def export(self, name: str, kind: str, file: IO[bytes]) -> None:
        async with transfers.download(self._workspaces, self._owner(name), do="pack", format=kind) as download:
            async for data in download.chunks:
                file.write(data)

    async def remove(self, name: str) -> None:
        await self._workspaces.remove(await transfers.require(self._workspaces, self._owner(name)))

    def _owner(self, name: str) -> str:
        return Identity(self._agent or DEFAULT_AGENT, name).owner


class RemoteWorkspaces:
    def __init__(self, address: Address, agent: str | None) -> None:
        self._admin, own = (
            HttpEndpoint(address.url, {"authorization": f"Bearer {key}"}, None)
            for key in (address.admin_token, address.key)
        )
        self._own, self._agent = own, agent
        self._gateway = self._admin if agent else own
        self._route = f"admin/agents/{quote(agent, safe='')}/workspaces" if agent else "workspaces"

    async def listed(self) -> list[JsonObject]:
        try:
            async with rest(self._admin, "GET", self._route if self._agent else "admin/workspaces") as response:
                return list(await body_of(response))
        except Refused:  # a key is enough for its agent's own
            async with rest(self._gateway, "GET", self._route) as response:
                return list(await body_of(response))

    async def create(self, name: str, archive: AsyncIterable[bytes] | None) -> list[str]:
        async with rest(self._gateway, "PUT", f"{self._route}/{name}", archive) as response:
            return list((await body_of(response))["skipped"])

    async def export(self, name: str, kind: str, file: IO[bytes]) -> None:
        async with rest(self._gateway, "GET", f"{self._route}/{name}/export?format={kind}") as response:
            async for data in response.aiter_bytes():
                file.write(data)

    async def remove(self, name: str) -> None:
        async with rest(self._gateway, "DELETE", f"{self._route}/{name}"):
            pass

    async def aclose(self) -> None:
        await self._admin.close()
        await self._own.close()


@asynccontextmanager
async def open_workspaces(
    manifests: list[Path] | None, agent: str | None, name: str = DEFAULT_WORKSPACE
) -> AsyncIterator[LocalWorkspaces | RemoteWorkspaces]:
    home = Home.locate()
    hush_servers()
    Identity(DEFAULT_AGENT, name).checked()
    if address := find_address(manifests, home):
        try:
            async with aclosing(RemoteWorkspaces(address, agent)) as remote:
                yield remote
        except ServerFault as fault:
            raise Failure(f"The gateway {fault}") from None
    else:
        async with own_core(sources_of(manifests, home), home) as runtime:
            yield LocalWorkspaces(runtime.workspaces, agent and runtime.store.agents.resolve_name(agent))

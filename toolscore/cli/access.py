"""A gateway for a command to use: the running one, or else one of its own for the while."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from toolscore.cli.address import find_address
from toolscore.cli.options import sources_of
from toolscore.cli.output import hush_servers
from toolscore.common.errors import Failure
from toolscore.protocol.calls import Caller
from toolscore.protocol.messages import JsonObject, Result, RpcError
from toolscore.store.home import Home


class Access(Protocol):
    url: str | None  # None if no gateway is running

    async def tools(self) -> list[JsonObject]: ...

    async def definition(self, name: str) -> JsonObject: ...

    async def call(self, tool: JsonObject, arguments: JsonObject, caller: Caller) -> Result: ...

    def within(self, workspace: str, run: str | None) -> "Access": ...

    async def search(self, query: str, limit: int, *, use_scores: bool) -> JsonObject: ...

    async def scores(self, agent: str | None) -> list[JsonObject]: ...

    async def recording(self) -> JsonObject:
        """How many calls are `unsaved` or `lost`, and the `trouble` with the store, if any."""

    async def statuses(self) -> list[JsonObject]: ...

    async def manifest_state(self) -> JsonObject:
        """Why an edit was not applied, in `rejectedEdit`; and `warnings`."""

    async def log(self, server: str, lines: int) -> list[str]: ...


@asynccontextmanager
async def open_access(
    manifests: list[Path] | None, workspace: str = "default", run: str | None = None, *, live: bool = False
) -> AsyncIterator[Access]:
    home = Home.locate()
    hush_servers()
    try:
        if address := find_address(manifests, home, live=live):
            from toolscore.cli.remote import open_remote

            async with open_remote(address, workspace, run) as remote:
                yield remote
        else:
            from toolscore.cli.local import open_local

            async with open_local(sources_of(manifests, home), home, workspace, run) as local:
                yield local
    except RpcError as error:
        raise Failure(error.message) from None

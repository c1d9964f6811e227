"""Stored calls as a command reaches them: in the home's store, or through the gateway at TOOLSCORE_URL."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from toolscore.cli.address import Address, address_of, configured_address
from toolscore.cli.output import warn
from toolscore.client.discovery import running_gateways
from toolscore.common.errors import Failure
from toolscore.common.text import count
from toolscore.manifest.sources import absolute
from toolscore.protocol.messages import JsonObject
from toolscore.records import spool
from toolscore.records.export.formats import Format, export
from toolscore.records.export.jsonl import describe_run, find_runs, list_call
from toolscore.store.history import CallFilter
from toolscore.store.home import Home
from toolscore.store.store import Store

if TYPE_CHECKING:
    from toolscore.cli.remote import RemoteAccess

FLUSH_SECONDS = 15


class LocalHistory:
    def __init__(self, store: Store, manifests: list[str]) -> None:
        self.is_behind = False  # a gateway holds calls that it cannot store
        self._history = store.history
        self._manifests = manifests

    async def calls(self, wanted: CallFilter) -> list[JsonObject]:
        return [list_call(row) for row in self._history.calls(wanted, self._manifests)]

    async def runs(self, pattern: str, agent: str | None) -> list[JsonObject]:
        return [describe_run(each) for each in self._history.runs(pattern, agent, self._manifests)]

    async def export(self, pattern: str, agent: str | None, kind: Format, file: IO[bytes]) -> None:
        file.writelines(export(self._history, find_runs(self._history, pattern, agent, self._manifests), kind))


class RemoteHistory:
    is_behind = False  # its routes refuse instead

    def __init__(self, gateway: "RemoteAccess") -> None:
        self._gateway = gateway

    async def calls(self, wanted: CallFilter) -> list[JsonObject]:
        return list(await self._gateway.manage(f"calls?{_query(**asdict(wanted))}"))

    async def runs(self, pattern: str, agent: str | None) -> list[JsonObject]:
        return list(await self._gateway.manage(f"runs?{_query(pattern=pattern, agent=agent)}"))

    async def export(self, pattern: str, agent: str | None, kind: Format, file: IO[bytes]) -> None:
        await self._gateway.download(f"runs/{quote(pattern, safe='')}?{_query(agent=agent, format=kind)}", file)


def _query(**values: Any) -> str:
    return urlencode({name: value for name, value in values.items() if value is not None})


@asynccontextmanager
async def open_history(manifests: list[Path] | None) -> AsyncIterator[LocalHistory | RemoteHistory]:
    home = Home.locate()
    if address := configured_address(home):
        from toolscore.cli.remote import open_remote

        async with open_remote(address) as gateway:
            yield RemoteHistory(gateway)
        return
    with Store(home) as store:
        history = LocalHistory(store, [str(absolute(each)) for each in manifests or ()])
        with suppress(Failure):
            spool.store_batches(store)
        history.is_behind = spool.has_batches(home)
        if history.is_behind:
            warn("The latest calls are missing: the store does not take them just now.")
        for running in running_gateways(home):
            history.is_behind |= not await _has_flushed(address_of(running))
        yield history


async def _has_flushed(address: Address) -> bool:
    from toolscore.cli.remote import open_remote

    try:
        async with asyncio.timeout(FLUSH_SECONDS), open_remote(address) as gateway:
            state = await gateway.recording()
    except TimeoutError:
        warn(f"The gateway at {address.url} does not answer, so its latest calls may be missing.")
        return False
    except Failure:
        return True  # it is stopping, and stores them as it does
    if state["trouble"]:
        warn(f"The latest {count(state['unsaved'], 'call')} at {address.url} are missing. {state['trouble']}")
    return not state["trouble"]

"""What `calls`, `runs`, `report` and `export` share: their options, and getting the latest calls into the store."""

import asyncio
import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.output import warn
from toolscore.client.address import remote_url
from toolscore.client.discovery import RunningGateway, running_gateways
from toolscore.client.gateway_client import GatewayClient
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count
from toolscore.manifest.sources import absolute
from toolscore.store.home import Home

FLUSH_TIMEOUT_SECONDS = 15
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}

ManifestFilter = Annotated[
    list[Path] | None,
    typer.Option("-c", "--config", metavar="MANIFEST", help="Include only the calls that went through this manifest."),
]
AgentFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Include only this agent's runs.")]


def manifest_paths(manifests: list[Path] | None) -> list[str]:
    return [str(absolute(path)) for path in manifests or ()]


def parse_time(text: str, flag: str) -> float:
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip()):
        return time.time() - float(ago[1]) * _SECONDS_PER_UNIT[ago[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f'{flag}: expected 30s, 10m, 2h, 7d or a date such as 2026-12-25, not "{text}".') from None


async def store_latest_calls() -> bool:
    """Gateways store their calls in batches, so the latest may not be in the store yet. Returns whether all are."""
    if remote_url():
        return True  # that gateway stores them before it answers, and refuses an export if it cannot
    home = Home.locate()
    results = [_store_spooled_calls(home)]
    for gateway in running_gateways(home):
        results.append(await _flush(gateway))
    return all(results)


def _store_spooled_calls(home: Home) -> bool:
    """A gateway that could not store its calls before it stopped has left them in files."""
    from toolscore.records import spool
    from toolscore.store.store import Store

    if spool.has_batches(home):
        with Store(home) as store, suppress(Failure):
            spool.store_batches(store)
    if spool.has_batches(home):
        warn("The latest calls are missing: the store does not take them just now.")
        return False
    return True


async def _flush(gateway: RunningGateway) -> bool:
    try:
        async with asyncio.timeout(FLUSH_TIMEOUT_SECONDS), GatewayClient(gateway.address()) as client:
            state = await client.admin.get("records")
    except TimeoutError:
        warn(f"The gateway at {gateway.url} does not answer, so its latest calls may be missing.")
        return False
    except Failure:
        return True  # it is stopping, and stores its calls as it does
    if state["trouble"]:
        warn(f"The latest {count(state['unsaved'], 'call')} at {gateway.url} are missing. {state['trouble']}")
    return not state["trouble"]

"""Which running gateway a command should talk to, if any."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from toolscore.cli.elsewhere import remote_url
from toolscore.cli.options import sources_of
from toolscore.cli.output import warn
from toolscore.client.discovery import RunningGateway, find_gateway, running_gateways
from toolscore.manifest.sources import DEFAULT_MANIFEST, MANIFEST_NAME, Sources
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, Home


@dataclass(frozen=True)
class Address:
    url: str
    key: str
    admin_token: str


def address_of(record: RunningGateway) -> Address:
    """As `default`; but a key such as `agents add` prints, in TOOLSCORE_KEY, is taken at its word."""
    given = os.environ.get(AGENT_KEY, "").strip()
    return Address(record.url, given if given.startswith("ts_") else record.key, record.admin_token)


def configured_address(home: Home) -> Address | None:
    url = remote_url()
    return Address(url, home.key(AGENT_KEY), home.key(ADMIN_TOKEN)) if url else None


def find_address(manifests: list[Path] | None, home: Home, *, live: bool = False) -> Address | None:
    """With `live`, never a gateway that only replays."""
    if configured := configured_address(home):
        return configured
    sources = sources_of(manifests, home)
    record = find_gateway(home, sources)
    others = [] if record else [each for each in running_gateways(home) if not (live and each.is_replay)]
    record = record or next((each for each in others if each.identity == sources.identity), None)
    if record is None and not manifests:
        # After `toolscore launch my_tools.py`, a bare `toolscore tools` in that folder means that gateway.
        has_manifest = Path(MANIFEST_NAME).exists()
        for each in others:
            if each.cwd == str(Path.cwd()) and (not has_manifest or any(path.endswith(".py") for path in each.paths)):
                record = each
        if record and has_manifest:
            warn(f"Using the gateway that serves {', '.join(record.paths)}. For {MANIFEST_NAME}, name it with -c.")
        elif not record:
            mention_others(sources, others)
    if record and record.is_replay:
        warn(f"Using the gateway that replays {record.flags[-1]}.")
    return address_of(record) if record else None


def mention_others(sources: Sources, running: list[RunningGateway]) -> None:
    """The folder decides which manifest a command means, and that is easily missed."""
    if running and all(each.identity != sources.identity for each in running):
        latest = running[-1]
        flags = shlex.join(word for path in latest.paths for word in ("-c", path))
        way = "has the default manifest" if latest.paths == [str(DEFAULT_MANIFEST)] else f"is reached with {flags}"
        warn(f"This is for {sources}. The gateway at {latest.url}, launched in {latest.cwd}, {way}.")

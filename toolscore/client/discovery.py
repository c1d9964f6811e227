"""How commands find the gateways that are running on this machine.

Each gateway keeps three files in the home's `run` folder: NAME.json says what it serves and where, NAME.flags has the
flags that it was launched with, and it holds a lock on NAME.lock. The system releases that lock however the process
ends, so the lock shows whether the gateway is alive.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from toolscore.client.address import Address
from toolscore.common.files import write_atomically
from toolscore.common.paths import retry_while_open
from toolscore.manifest.sources import Sources
from toolscore.store.actors import Actor
from toolscore.store.home import AGENT_KEY, Home, named_admin_token


@dataclass(frozen=True)
class RunningGateway:
    """What a running gateway writes to the home about itself, so that commands can find and use it."""

    url: str
    key: str
    admin_token: str
    identity: str  # of its sources
    paths: list[str]
    cwd: str
    started: float
    flags: list[str] = field(default_factory=list)  # only those that change what is served

    @property
    def is_replay(self) -> bool:
        return "--replay" in self.flags

    def address(self) -> Address:
        """A command acts as `default`, unless TOOLSCORE_KEY holds a key such as `agents add` prints."""
        given = os.environ.get(AGENT_KEY, "").strip()
        key = given if given.startswith("ts_") else self.key
        return Address(self.url, key, named_admin_token() or self.admin_token, Actor.local_user().name)


@contextlib.contextmanager
def announced(
    home: Home, url: str, key: str, admin_token: str, flags: Mapping[str, object]
) -> Iterator[Callable[[Sources], None]]:
    """Yields a function that announces what this gateway serves. Call it at once, and again whenever that changes."""
    path = home.folder("run") / f"{os.getpid()}-{os.urandom(4).hex()}.json"
    started = time.time()

    def announce(sources: Sources) -> None:
        gateway = RunningGateway(
            url=url,
            key=key,
            admin_token=admin_token,
            identity=sources.identity,
            paths=[str(each) for each in sources.paths],
            cwd=str(Path.cwd()),
            started=started,
            flags=sources.flags.arguments,
        )
        write_atomically(path, json.dumps(asdict(gateway)).encode(), private=True)

    try:
        with FileLock(path.with_suffix(".lock")):
            try:
                # The flags have a file of their own, because release 0.1.0 ignores a gateway with an unknown field.
                write_atomically(path.with_suffix(".flags"), json.dumps({url: flags}).encode(), private=True)
                yield announce
            finally:
                _remove_announcement(path)
    finally:
        path.with_suffix(".lock").unlink(missing_ok=True)


def running_gateways(home: Home) -> list[RunningGateway]:
    """The gateways, oldest first. The files of those that were killed are removed."""
    found = []
    # Commands look one at a time. Otherwise one that is testing a lock would look to another like a living gateway.
    with FileLock(home.folder("locks") / "run"):
        for path in (home.path / "run").glob("*.json"):
            try:
                with FileLock(path.with_suffix(".lock"), timeout=0):
                    _remove_announcement(path)
                path.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                with contextlib.suppress(OSError, ValueError, TypeError):
                    found.append(RunningGateway(**json.loads(path.read_bytes())))
    return sorted(found, key=lambda gateway: gateway.started)


def find_gateway(home: Home, sources: Sources) -> RunningGateway | None:
    """A gateway that serves these sources with the same flags. If they have no flags, any will do but a replay."""
    flags = sources.flags.arguments
    serving = [each for each in running_gateways(home) if each.identity == sources.identity]
    matching = [each for each in serving if each.flags == flags]
    if not (matching or flags):
        matching = [each for each in serving if not each.is_replay]
    return matching[0] if matching else None


def announced_flags(home: Home, gateway: RunningGateway) -> dict[str, object]:
    """The flags that say how this gateway runs, such as `--drain`. A gateway of release 0.1.0 announces none."""
    for path in (home.path / "run").glob("*.flags"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            if path.with_suffix(".json").exists():
                return dict(json.loads(path.read_bytes())[gateway.url])
    return {}


def _remove_announcement(path: Path) -> None:
    for each in (path, path.with_suffix(".flags")):
        retry_while_open(partial(each.unlink, missing_ok=True))

"""How commands find the gateways that are running: a file for each, in the home."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from toolscore.common.files import write_atomically
from toolscore.manifest.sources import Sources
from toolscore.store.home import Home


@dataclass(frozen=True)
class RunningGateway:
    """What a running gateway writes to the home about itself, so that commands can find and use it."""

    url: str
    key: str
    admin_token: str
    identity: str
    paths: list[str]
    cwd: str
    started: float
    flags: list[str] = field(default_factory=list)

    @property
    def is_replay(self) -> bool:
        return "--replay" in self.flags


@contextlib.contextmanager
def announced(home: Home, url: str, key: str, admin_token: str) -> Iterator[Callable[[Sources], None]]:
    """Yields the function that says, then and later, what this gateway serves."""
    path, started = home.folder("run") / f"{os.getpid()}-{os.urandom(4).hex()}.json", time.time()

    def announce(sources: Sources) -> None:
        paths = [str(each) for each in sources.paths]
        record = RunningGateway(
            url, key, admin_token, sources.identity, paths, str(Path.cwd()), started, sources.flags.arguments
        )
        write_atomically(path, json.dumps(asdict(record)).encode(), private=True)

    # The lock is the sign of life: the system lets go of it however the process ends.
    try:
        with FileLock(path.with_suffix(".lock")):
            try:
                yield announce
            finally:
                path.unlink(missing_ok=True)
    finally:
        path.with_suffix(".lock").unlink(missing_ok=True)


def running_gateways(home: Home) -> list[RunningGateway]:
    """Oldest first. The files of gateways that were killed are cleared away."""
    found = []
    # One at a time, or a command's trial of a lock would pass for a living gateway with another.
    with FileLock(home.folder("locks") / "run"):
        for path in (home.path / "run").glob("*.json"):
            try:
                with FileLock(path.with_suffix(".lock"), timeout=0):
                    path.unlink(missing_ok=True)
                path.with_suffix(".lock").unlink(missing_ok=True)
            except Timeout:
                with contextlib.suppress(OSError, ValueError, TypeError):
                    found.append(RunningGateway(**json.loads(path.read_bytes())))
    return sorted(found, key=lambda record: record.started)


def find_gateway(home: Home, sources: Sources) -> RunningGateway | None:
    """One launched with the same flags; or if `sources` has none, with any but --replay."""
    flags = sources.flags.arguments
    serving = [each for each in running_gateways(home) if each.identity == sources.identity]
    live = [] if flags else [each for each in serving if not each.is_replay]
    return next((each for each in serving if each.flags == flags), next(iter(live), None))

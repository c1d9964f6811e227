"""How commands find the gateways that are running: a file for each, in the home."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from toolscore.kit.files import write_atomically
from toolscore.manifest.sources import Sources
from toolscore.store.home import Home


@dataclass(frozen=True)
class Running:
    url: str
    key: str
    admin_token: str
    identity: str
    paths: list[str]
    cwd: str
    pid: int
    started: float

    @property
    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            # A process id is used again sooner or later, but not with the same start.
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


@contextlib.contextmanager
def announced(home: Home, url: str, key: str, admin_token: str) -> Iterator[Callable[[Sources], None]]:
    """Yields the function that says, then and later, what this gateway serves."""
    path, started = home.folder("run") / f"{os.getpid()}.json", psutil.Process().create_time()

    def announce(sources: Sources) -> None:
        paths = [str(each) for each in sources.paths]
        record = Running(url, key, admin_token, sources.identity, paths, str(Path.cwd()), os.getpid(), started)
        write_atomically(path, json.dumps(asdict(record)).encode(), private=True)

    try:
        yield announce
    finally:
        path.unlink(missing_ok=True)


def running_gateways(home: Home) -> list[Running]:
    """Oldest first. The files of gateways that were killed are cleared away."""
    found = []
    for path in (home.path / "run").glob("*.json"):
        with contextlib.suppress(OSError, ValueError, TypeError):
            record = Running(**json.loads(path.read_bytes()))
            if record.is_alive:
                found.append(record)
            else:
                path.unlink()
    return sorted(found, key=lambda record: record.started)


def find_gateway(home: Home, sources: Sources) -> Running | None:
    return next((each for each in running_gateways(home) if each.identity == sources.identity), None)

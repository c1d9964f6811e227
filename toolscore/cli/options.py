"""What several commands take, and how they come by a manifest."""

import os
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from toolscore.cli.output import warn
from toolscore.kit.errors import UsageError
from toolscore.manifest.editing import JsonFile
from toolscore.manifest.sources import MANIFEST_NAME, PACKAGED, Sources, absolute, find_manifest
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.store.store import Store

T = TypeVar("T")

Manifests = Annotated[
    list[Path] | None,
    typer.Option(
        "-c",
        "--config",
        metavar="MANIFEST",
        help="A manifest; of several, later ones win. Default: ./mcp_servers.json, else the one in the home.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def sources_of(manifests: list[Path] | None, home: Home) -> Sources:
    return Sources.choose(manifests or (), home.path)


def manifest_to_edit(manifests: list[Path] | None) -> Path:
    """The last one named, else the one that `launch` would take, else a new one here."""
    if manifests:
        return absolute(manifests[-1])
    return find_manifest(Home.locate().path) or absolute(MANIFEST_NAME)


@contextmanager
def editing(path: Path, if_missing: str = "{}\n") -> Iterator[JsonFile]:
    """Commands that run side by side take turns, so that none undoes another's edit."""
    from filelock import FileLock

    with FileLock(Home.locate().folder("locks") / "editing"):
        yield JsonFile(path, if_missing)


def open_store() -> "Store":
    from toolscore.store.store import Store

    if url := remote_url():
        warn(f"This command uses the store on this machine, which {url} sees only if it shares the home.")
    return Store(Home.locate())


def starting_text() -> str:
    return PACKAGED.read_text(encoding="utf-8")


def pairs(words: list[str] | None, separator: str, example: str) -> dict[str, str]:
    split = [word.partition(separator) for word in words or ()]
    for name, found, value in split:
        if not (name and found):
            raise UsageError(f'Expected {example}, not "{name}{found}{value}".')
    return {name.strip(): value for name, _, value in split}


def remote_url() -> str | None:
    url = os.environ.get("TOOLSCORE_URL", "").strip().rstrip("/").removesuffix("/mcp")
    if url and not url.startswith(("http://", "https://")):
        raise UsageError(f"TOOLSCORE_URL must start with http:// or https://, as in http://{url}.")
    return url or None


def run(work: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        import asyncio

        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)

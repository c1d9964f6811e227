"""What several commands take, and how they come by a manifest."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolscore.cli.elsewhere import remote_url
from toolscore.cli.output import warn
from toolscore.common.errors import UsageError
from toolscore.manifest.sources import Sources
from toolscore.manifest.trust import WritablePathTrust
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.store.store import Store

Manifests = Annotated[
    list[Path] | None,
    typer.Option(
        "-c",
        "--config",
        metavar="MANIFEST",
        help="A manifest; of several, later ones win. Default: ./mcp_servers.json, else the one in the home.",
    ),
]
# For what belongs to the home, whichever manifest's gateway made it.
Ignored = Annotated[list[str] | None, typer.Option("-c", "--config", hidden=True)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Backend = Annotated[
    Literal["auto", "bubblewrap", "docker", "kubernetes", "none"] | None,
    typer.Option(
        "--sandbox", help="Where code runs, in place of sandbox.backend. `none` is this machine, unprotected."
    ),
]


def checked_project(given: Path, home: Home) -> Path:
    from toolscore.manifest.sandbox_section import why_not_writable

    written = Path(os.path.abspath(given.expanduser()))  # noqa: PTH100
    if not (folder := written.resolve()).is_dir():
        raise UsageError(f"--workspace-dir: there is no folder {written}. Make it first.")
    if objection := why_not_writable(folder, home.path):
        raise UsageError(
            f"--workspace-dir: agents must not write to {folder}, because {objection}. "
            "Choose another folder, or install ToolScore apart from this one."
        )
    if (outer := WritablePathTrust(home.path).folder_of(written)) and not folder.is_relative_to(outer):
        raise UsageError(
            f"--workspace-dir: a link in {outer}, where agents can write, leads to {folder}. If you mean it, name that."
        )
    return folder


def sources_of(manifests: list[Path] | None, home: Home) -> Sources:
    return Sources.choose(manifests or (), home.path)


def open_store() -> "Store":
    from toolscore.store.store import Store

    if url := remote_url():
        warn(f"This command uses the store on this machine, which {url} sees only if it shares the home.")
    return Store(Home.locate())


def pairs(words: list[str] | None, separator: str, example: str) -> dict[str, str]:
    split = [word.partition(separator) for word in words or ()]
    for name, found, value in split:
        if not (name and found):
            raise UsageError(f'Expected {example}, not "{name}{found}{value}".')
    return {name.strip(): value for name, _, value in split}

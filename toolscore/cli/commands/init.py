"""`toolscore init`."""

from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.manifest_files import default_manifest_text
from toolscore.cli.options import warn_if_remote
from toolscore.cli.output import say
from toolscore.common.errors import Failure
from toolscore.manifest.sources import MANIFEST_NAME, absolute
from toolscore.manifest.trust import WritablePathTrust
from toolscore.store.home import Home


def init(
    manifests: Annotated[
        list[Path] | None, typer.Option("-c", "--config", metavar="MANIFEST", help="Write to this path instead.")
    ] = None,
) -> None:
    """Write a new mcp_servers.json, with the built-in servers, in this folder."""
    warn_if_remote()
    path = absolute(manifests[-1] if manifests else MANIFEST_NAME)
    if path.exists():
        raise Failure(f"{path} already exists, and was left as it is. `toolscore add` puts a server in it.")
    WritablePathTrust(Home.locate().path).write(path, default_manifest_text().encode())
    say(f"Wrote {path}. Next: `toolscore add FILE.py` or `toolscore add NAME -- COMMAND`, then `toolscore launch`.")

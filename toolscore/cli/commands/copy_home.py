"""`toolscore copy-home`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.options import warn_if_remote
from toolscore.cli.output import say
from toolscore.client.discovery import running_gateways
from toolscore.common.environment import DATABASE_URL
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, SECRET_KEY, Home

_ROW_NOUNS = {"agents": "agent", "secrets": "secret", "calls": "call", "runs": "run", "additions": "added server"}


def copy_home(
    folder: Annotated[Path | None, typer.Argument(metavar="[HOME]", help="Copy this home instead of your own.")] = None,
) -> None:
    """Copy a home's SQLite store into the empty PostgreSQL database that TOOLSCORE_DATABASE_URL names."""
    from toolscore.sandbox.storage.folders import WorkspaceFolders
    from toolscore.store import postgres_copy

    warn_if_remote()
    url = os.environ.get(DATABASE_URL)
    if not url:
        raise UsageError(
            f"Set {DATABASE_URL} to the database to copy into, as in postgresql://USER:PASSWORD@HOST/NAME."
        )
    home = Home(folder.expanduser().resolve()) if folder else Home.locate()
    if home.path.is_dir() and (running := running_gateways(home)):
        raise Failure(f"The gateway at {running[0].url} is using this home. Stop it first, so that nothing is missed.")
    counts = postgres_copy.copy_home(home, url, WorkspaceFolders(home).owners() if home.path.is_dir() else [])
    say(f"Copied {', '.join(count(counts[table], noun) for table, noun in _ROW_NOUNS.items())}, the scores and memory.")
    say(f"Workspaces' files stay in {home.path}. To serve them, launch one replica on that home.")
    for variable in (SECRET_KEY, AGENT_KEY, ADMIN_TOKEN):
        path = home.key_file(variable)
        if path.exists():
            say(f"Give every replica {variable}, from {path}")

"""`workspaces`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, Annotated

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, print_table, say, warn
from toolscore.cli.prompts import agreed
from toolscore.common.errors import Failure, UsageError
from toolscore.common.files import chunks_of
from toolscore.common.paths import PathRefused
from toolscore.protocol.messages import JsonObject

app = typer.Typer(help="Manage the workspaces in which agents work.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The workspace's name.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Whose it is. Default: the default agent's.")]


@app.command("list")
def list_workspaces(
    manifests: Manifests = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the workspaces."""
    from toolscore.cli.workspace_access import open_workspaces

    async def fetch() -> list[JsonObject]:
        async with open_workspaces(manifests, agent) as access:
            return await access.listed()

    rows = run(fetch())
    if as_json:
        print_json(rows)
    elif rows:
        print_table(("workspace", "agent", "state"), [(row["name"], row["agent"], row["state"]) for row in rows])
    else:
        say("There are no workspaces yet. One is made on first use, or by `toolscore workspaces create NAME`.")


@app.command()
def create(
    name: Name,
    source: Annotated[Path | None, typer.Argument(help="A folder, or a zip or tar archive, to copy into it.")] = None,
    source_option: Annotated[Path | None, typer.Option("--from", hidden=True)] = None,
    manifests: Manifests = None,
    agent: Agent = None,
) -> None:
    """Make a workspace: empty, or from a folder or an archive."""
    from toolscore.cli.workspace_access import open_workspaces

    source = source or source_option

    async def send(archive: IO[bytes] | None) -> list[str]:
        async with open_workspaces(manifests, agent, name) as access:
            return await access.create(name, chunks_of(archive) if archive else None)

    if source is None:
        skipped = run(send(None))
    else:
        with _as_archive(source) as archive:
            skipped = run(send(archive))
    for each in skipped:
        warn(f"Left out {each}: it is a pipe or a device.")
    say(f'Created the workspace "{name}". Agents reach it at /mcp?workspace={name}.')


@app.command()
def export(
    name: Name,
    file: Annotated[Path | None, typer.Argument(help="A .zip, a .tar.gz, or -.")] = None,
    file_option: Annotated[Path | None, typer.Option("-o", "--output", hidden=True)] = None,
    manifests: Manifests = None,
    agent: Agent = None,
) -> None:
    """Write a workspace's files to an archive: by default NAME.tar.gz, and with - to standard output."""
    from toolscore.cli.workspace_access import open_workspaces

    target = file or file_option or Path(f"{name}.tar.gz")
    to_stdout = str(target) == "-"
    if not (to_stdout or target.name.lower().endswith((".zip", ".tar.gz", ".tgz"))):
        raise UsageError(f"Name a file that ends in .tar.gz or .zip, not {target}.")
    if not to_stdout and os.path.lexists(target):
        raise Failure(f"{target} already exists, and was left as it is. Name another file.")

    async def fetch(spool: IO[bytes]) -> None:
        async with open_workspaces(manifests, agent, name) as access:
            await access.export(name, "zip" if target.suffix.lower() == ".zip" else "tar.gz", spool)

    with tempfile.TemporaryFile() as spool:  # so that a failure leaves no half of an archive
        run(fetch(spool))
        spool.seek(0)
        if to_stdout:
            shutil.copyfileobj(spool, sys.stdout.buffer)
            return
        with target.open("xb") as output:
            shutil.copyfileobj(spool, output)
    say(f"Wrote {target}.")


@app.command()
def remove(
    name: Name,
    manifests: Manifests = None,
    agent: Agent = None,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask first.")] = False,
) -> None:
    """Stop a workspace and delete its files. A folder given with --workspace-dir is left as it is."""
    from toolscore.cli.workspace_access import open_workspaces

    async def delete() -> None:
        async with open_workspaces(manifests, agent, name) as access:
            await access.remove(name)

    if sys.stdin.isatty() and not (yes or agreed(f'Delete the workspace "{name}" and its files?', default=False)):
        raise Failure("Nothing was removed.")
    run(delete())
    say(f'Removed the workspace "{name}".')


def _as_archive(source: Path) -> IO[bytes]:
    from toolscore.sandbox.inside.archives import pack

    if not source.exists():
        raise UsageError(f"There is no folder or archive {source}.")
    if not source.is_dir():
        return source.open("rb")
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        pack(source, spool, "tar.gz")
    except PathRefused as error:
        raise Failure(str(error)) from None
    spool.seek(0)
    return spool

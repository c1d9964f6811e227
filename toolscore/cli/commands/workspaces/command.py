"""`toolscore workspaces`, with the subcommands that list, create, export and remove them."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated

import typer

from toolscore.cli.commands.workspaces import checkpoints
from toolscore.cli.commands.workspaces.preview import preview
from toolscore.cli.commands.workspaces.shared import Owner, WorkspaceName, open_workspace
from toolscore.cli.event_loop import in_event_loop, run
from toolscore.cli.gateways import agent_route, open_gateway
from toolscore.cli.options import AsJson, Manifests, Yes
from toolscore.cli.output import print_json, print_table, say, warn
from toolscore.cli.prompts import confirm
from toolscore.client.errors import KeyRefused
from toolscore.common.errors import Failure, UsageError
from toolscore.common.files import chunks_of
from toolscore.common.paths import PathRefused
from toolscore.store.home import Home
from toolscore.store.reserve import release_space_if_full

app = typer.Typer(help="Manage the workspaces in which agents work.", no_args_is_help=True)


@app.command("list")
@in_event_loop
async def list_workspaces(
    manifests: Manifests = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="List only this agent's workspaces.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the workspaces."""
    async with open_gateway(manifests) as gateway:
        if agent:
            rows = await gateway.admin.get(f"{agent_route(agent)}/workspaces")
        else:
            try:
                rows = await gateway.admin.get("workspaces")
            except KeyRefused:  # without the admin token, a key lists its own agent's workspaces
                rows = await gateway.rest.get("workspaces")
    if as_json:
        print_json(rows)
    elif rows:
        print_table(("workspace", "agent", "state"), [(row["name"], row["agent"], row["state"]) for row in rows])
    else:
        say("There are no workspaces yet. One is made on first use, or by `toolscore workspaces create NAME`.")


@app.command()
def create(
    name: WorkspaceName,
    source: Annotated[
        Path | None, typer.Argument(help="Copy this folder, or this zip or tar archive, into the workspace.")
    ] = None,
    source_option: Annotated[Path | None, typer.Option("--from", hidden=True)] = None,
    manifests: Manifests = None,
    agent: Owner = None,
) -> None:
    """Create a workspace. It is empty unless you give a folder or an archive."""

    async def send(archive: IO[bytes] | None) -> list[str]:
        async with open_workspace(manifests, agent, name) as (api, route):
            created = await api.put(route, chunks_of(archive) if archive else None)
        return list(created["skipped"])

    with _as_archive(source or source_option) as archive:
        skipped = run(send(archive))
    for path in skipped:
        warn(f"Left out {path}: it is a pipe or a device.")
    say(f'Created the workspace "{name}". Agents reach it at /mcp?workspace={name}.')


@app.command()
def export(
    name: WorkspaceName,
    file: Annotated[
        Path | None,
        typer.Argument(help="Write to this .zip or .tar.gz file, or with - to stdout. The default is NAME.tar.gz."),
    ] = None,
    file_option: Annotated[Path | None, typer.Option("-o", "--output", hidden=True)] = None,
    manifests: Manifests = None,
    agent: Owner = None,
) -> None:
    """Write a workspace's files to an archive."""
    target = file or file_option or Path(f"{name}.tar.gz")
    to_stdout = str(target) == "-"
    if not (to_stdout or target.name.lower().endswith((".zip", ".tar.gz", ".tgz"))):
        raise UsageError(f"Name a file that ends in .tar.gz or .zip, not {target}.")
    if not to_stdout and os.path.lexists(target):
        raise Failure(f"{target} already exists, and was left as it is. Name another file.")

    async def download(draft: IO[bytes]) -> None:
        async with open_workspace(manifests, agent, name) as (api, route):
            await api.download(f"{route}/export", draft, format="zip" if target.suffix.lower() == ".zip" else "tar.gz")

    with tempfile.TemporaryFile() as draft:  # so that a failure does not leave half an archive
        run(download(draft))
        draft.seek(0)
        if to_stdout:
            shutil.copyfileobj(draft, sys.stdout.buffer)
            return
        with target.open("xb") as output:
            shutil.copyfileobj(draft, output)
    say(f"Wrote {target}.")


@app.command()
def remove(name: WorkspaceName, manifests: Manifests = None, agent: Owner = None, yes: Yes = False) -> None:
    """Stop a workspace and delete its files. A folder that was given with --workspace-dir is not deleted."""

    async def delete() -> None:
        async with open_workspace(manifests, agent, name) as (api, route):
            await api.delete(route)

    if sys.stdin.isatty() and not (yes or confirm(f'Delete the workspace "{name}" and its files?', default=False)):
        raise Failure("Nothing was removed.")
    release_space_if_full(Home.locate())
    run(delete())
    say(f'Removed the workspace "{name}".')


for _command in (checkpoints.history, checkpoints.diff, checkpoints.restore, checkpoints.checkpoint, checkpoints.fork):
    app.command()(_command)
app.command()(preview)


@contextmanager
def _as_archive(source: Path | None) -> Iterator[IO[bytes] | None]:
    from toolscore.sandbox.inside.archives import pack

    if source is None:
        yield None
    elif not source.exists():
        raise UsageError(f"There is no folder or archive {source}.")
    elif source.is_dir():
        with tempfile.TemporaryFile() as archive:
            try:
                pack(source, archive, "tar.gz")
            except PathRefused as error:
                raise Failure(str(error)) from None
            archive.seek(0)
            yield archive
    else:
        with source.open("rb") as archive:
            yield archive

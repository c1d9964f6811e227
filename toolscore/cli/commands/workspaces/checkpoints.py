"""`toolscore workspaces history`, `diff`, `restore`, `checkpoint` and `fork`."""

from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.commands.workspaces.shared import Owner, WorkspaceName, open_workspace
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, say, warn
from toolscore.client.rest import path_segment
from toolscore.common.errors import Failure, UsageError

StartingCheckpoint = Annotated[
    str | None,
    typer.Argument(help="This is an id from `history`. The default is the state before the last change."),
]
HiddenCheckpoint = Annotated[str | None, typer.Option("--checkpoint", hidden=True)]
OnePath = Annotated[str | None, typer.Option("--path", metavar="PATH", help="Act only on this file or folder.")]
Project = Annotated[
    Path | None,
    typer.Option(
        "--workspace-dir",
        metavar="DIR",
        help="The default workspace is this folder of yours. You need this only if its gateway is not running.",
    ),
]


@in_event_loop
async def history(
    name: WorkspaceName,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Show this many checkpoints.")] = 50,
    manifests: Manifests = None,
    agent: Owner = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """List a workspace's checkpoints, newest first, with what changed at each."""
    async with open_workspace(manifests, agent, name, project) as (api, route):
        checkpoints = await api.get(f"{route}/checkpoints", limit=limit, refresh=True)
    if as_json:
        print_json(checkpoints)
        return
    width = max((len(each["id"]) for each in checkpoints), default=0)
    for each in checkpoints:
        say(f"{each['id']:{width}}  {_local_time(each['createdAt'])}  {each['description']}")
    if not checkpoints:
        say("There are no checkpoints yet. They are taken around each call that could change the files.")


@in_event_loop
async def diff(
    name: WorkspaceName,
    checkpoint: StartingCheckpoint = None,
    checkpoint_option: HiddenCheckpoint = None,
    to: Annotated[str | None, typer.Option(metavar="ID", help="End at this checkpoint, not the present files.")] = None,
    path: OnePath = None,
    manifests: Manifests = None,
    agent: Owner = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Show how a workspace's files have changed since a checkpoint."""
    async with open_workspace(manifests, agent, name, project) as (api, route):
        found = await api.get(f"{route}/diff", checkpoint=checkpoint or checkpoint_option, to=to, path=_readable(path))
    if as_json:
        print_json(found)
    else:
        say(f"Since {found['checkpoint']}: {found['changes']['description']}.\n{found['diff']}".rstrip())


@in_event_loop
async def restore(
    name: WorkspaceName,
    checkpoint: StartingCheckpoint = None,
    checkpoint_option: HiddenCheckpoint = None,
    path: OnePath = None,
    force: Annotated[
        bool, typer.Option("--force", help="In a folder of yours, also undo what was changed outside any call.")
    ] = False,
    manifests: Manifests = None,
    agent: Owner = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Put a workspace's files back as they were at a checkpoint. A restore can itself be undone."""
    wanted = {"checkpoint": checkpoint or checkpoint_option, "path": _readable(path), "force": force}
    async with open_workspace(manifests, agent, name, project) as (api, route):
        report = await api.post(f"{route}/restore", wanted)
    if as_json:
        print_json(report)
    else:
        say(report["message"])
    if report["failures"]:
        raise Failure("Some files were not restored.")


@in_event_loop
async def checkpoint(
    name: WorkspaceName,
    label: Annotated[str, typer.Option(metavar="TEXT", help="Show this beside the checkpoint in the history.")] = "",
    delete: Annotated[str | None, typer.Option(metavar="ID", help="Delete this checkpoint, and make none.")] = None,
    manifests: Manifests = None,
    agent: Owner = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Make a checkpoint that is kept until you delete it."""
    async with open_workspace(manifests, agent, name, project) as (api, route):
        if delete is not None:
            await api.delete(f"{route}/checkpoints/{path_segment(delete)}")
            say(f"Deleted the checkpoint {delete}.")
            return
        kept = await api.post(f"{route}/checkpoints", {"label": label})
    if as_json:
        print_json(kept)
        return
    say(kept["id"])
    for note in kept["notes"]:
        warn(note)


@in_event_loop
async def fork(
    name: WorkspaceName,
    new_name: Annotated[str, typer.Argument(help="This is the name of the new workspace.")],
    checkpoint: Annotated[
        str | None, typer.Argument(help="This is an id from `history`. The default is the present files.")
    ] = None,
    checkpoint_option: HiddenCheckpoint = None,
    manifests: Manifests = None,
    agent: Owner = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Make a new workspace with another's files and installed packages."""
    async with open_workspace(manifests, agent, name, project) as (api, route):
        made = await api.post(f"{route}/fork", {"name": new_name, "checkpoint": checkpoint or checkpoint_option})
    if as_json:
        print_json(made)
        return
    say(f'Forked "{name}" at {made["checkpoint"]}. Agents reach the fork at /mcp?workspace={new_name}.')
    for note in made["notes"]:
        warn(note)


def _readable(path: str | None) -> str | None:
    """A name that is not UTF-8 is sent as the history writes it."""
    from toolscore.sandbox.checkpoints.paths import readable

    if path == "":
        raise UsageError("--path is empty. Name a file or a folder, or leave it out to mean all of them.")
    return path and readable(path)


def _local_time(iso_time: str) -> str:
    from datetime import datetime

    return datetime.fromisoformat(iso_time).astimezone().strftime("%Y-%m-%d %H:%M:%S")

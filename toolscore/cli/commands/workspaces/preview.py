"""`toolscore workspaces preview`."""

from typing import Annotated

import typer

from toolscore.cli.commands.workspaces.shared import Owner, WorkspaceName, open_workspace
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, warn


@in_event_loop
async def preview(
    name: WorkspaceName,
    port: Annotated[int, typer.Argument(min=1, max=65535, help="A server in the workspace listens on this port.")],
    manifests: Manifests = None,
    agent: Owner = None,
    as_json: AsJson = False,
) -> None:
    """Print a link that opens a web server in a workspace. Anyone who has the link can use it until it expires."""
    async with open_workspace(manifests, agent, name) as (api, route):
        link = await api.post(f"{route}/preview", {"port": port})
    if as_json:
        print_json(link)
        return
    print(link["url"])
    for note in link["notes"]:
        warn(note)

"""What the subcommands of `toolscore workspaces` share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

import typer

from toolscore.cli.gateways import agent_route, open_gateway
from toolscore.client.rest import RestClient
from toolscore.gateway.identity import Identity
from toolscore.store.home import DEFAULT_AGENT

WorkspaceName = Annotated[str, typer.Argument(help="This is the workspace's name.")]
Owner = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Act on this agent's workspace instead of your own. This needs the admin token."),
]


@asynccontextmanager
async def open_workspace(
    manifests: list[Path] | None, agent: str | None, name: str, project: Path | None = None
) -> AsyncIterator[tuple[RestClient, str]]:
    """Yields the API that has the workspace, and its route there. Another agent's is among the admin routes."""
    Identity(DEFAULT_AGENT, name).checked()
    async with open_gateway(manifests, workspace_dir=project) as gateway:
        if agent:
            yield gateway.admin, f"{agent_route(agent)}/workspaces/{name}"
        else:
            yield gateway.rest, f"workspaces/{name}"

"""`toolscore tools`."""

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import AsJson, Manifests
from toolscore.cli.output import print_json, say, warn
from toolscore.cli.tables import print_tools, server_problems
from toolscore.common.errors import Failure


@in_event_loop
async def tools(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """List the tools, under the names that agents see."""
    async with open_gateway(manifests) as gateway:
        definitions = await gateway.list_tools(wait=gateway.is_in_process)
        try:
            statuses = await gateway.admin.get("servers")
        except Failure:  # a key is enough to list the tools, and the admin token only adds why some are missing
            statuses = []
    if as_json:
        print_json(definitions)
    elif definitions:
        print_tools(definitions)
    elif not statuses:
        say("There are no servers yet. Add one with `toolscore add`.")
    for problem in server_problems(statuses):
        warn(problem)
    if not definitions and any(status["error"] for status in statuses):
        raise typer.Exit(1)

"""`toolscore additions` and its subcommands."""

import json
from typing import Annotated

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_stored_data
from toolscore.cli.options import AsJson, IgnoredManifests
from toolscore.cli.output import print_json, print_table, say
from toolscore.client.rest import path_segment
from toolscore.common.text import count, visible
from toolscore.protocol.messages import JsonObject

app = typer.Typer(
    help="Review, share and remove the servers that agents have created or installed.", no_args_is_help=True
)
AdditionName = Annotated[
    str,
    typer.Argument(metavar="NAME[@AGENT]", help="This is the server's name, as `toolscore additions list` shows it."),
]


@app.command("list")
@in_event_loop
async def list_additions(as_json: AsJson = False, _: IgnoredManifests = None) -> None:
    """List the servers that agents have created or installed."""
    async with open_stored_data() as gateway:
        additions = await gateway.admin.get("additions")
    if as_json:
        print_json(additions)
    elif additions:
        print_table(("server", "from", "shared", "tools"), map(_cells, additions))
    else:
        say("No agent has created or installed a server.")


@app.command()
@in_event_loop
async def show(name: AdditionName, as_json: AsJson = False, _: IgnoredManifests = None) -> None:
    """Print the source code of an added server, or the command that it runs."""
    async with open_stored_data() as gateway:
        addition = await gateway.admin.get(f"additions/{path_segment(name)}")
    if as_json:
        print_json(addition)
    else:
        text = addition["source"] or json.dumps(addition["entry"], indent=2)
        say(f"# {addition['name']}, {_origin(addition)}, digest {addition['digest']}\n{visible(text.expandtabs())}")


@app.command()
@in_event_loop
async def share(
    name: AdditionName,
    digest: Annotated[
        str | None, typer.Option(help="Share the server only if it still has this digest, which `show` prints.")
    ] = None,
    _: IgnoredManifests = None,
) -> None:
    """Offer an added server to the other agents too. It stays shared until its owner replaces it."""
    async with open_stored_data() as gateway:
        addition = await gateway.admin.post(f"additions/{path_segment(name)}/share", {"digest": digest})
    pattern = f"{addition['name'].partition('@')[0]}_*"
    tools = count(len(addition["tools"]), "tool")
    say(f'Shared {addition["name"]}, with {tools}. An agent with an "allow" list needs "{pattern}" in it.')


@app.command()
@in_event_loop
async def unshare(name: AdditionName, _: IgnoredManifests = None) -> None:
    """Stop sharing an added server, so that only its owner can use it."""
    async with open_stored_data() as gateway:
        addition = await gateway.admin.post(f"additions/{path_segment(name)}/unshare")
    say(f"{addition['name']} is no longer shared.")


@app.command()
@in_event_loop
async def remove(name: AdditionName, _: IgnoredManifests = None) -> None:
    """Delete an added server, with its secrets and files."""
    async with open_stored_data() as gateway:
        addition = await gateway.admin.delete(f"additions/{path_segment(name)}")
    say(f"Removed {addition['name']}.")


def _cells(addition: JsonObject) -> tuple[str, ...]:
    return addition["name"], _origin(addition), "yes" if addition["shared"] else "no", ", ".join(addition["tools"])


def _origin(addition: JsonObject) -> str:
    return f"{addition['origin']} {addition['version']}" if addition["origin"] else "created"

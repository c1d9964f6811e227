"""`toolscore call`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.gateways import open_gateway
from toolscore.cli.options import Manifests
from toolscore.cli.output import print_json, say, warn
from toolscore.cli.terminal_caller import TerminalCaller
from toolscore.cli.values import parse_json, parse_pairs, value_from_text
from toolscore.common.errors import UsageError
from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject, plain, readable
from toolscore.protocol.server.version_compat import without_stateless_fields
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE


def call(
    tool: Annotated[str, typer.Argument(help="This is the tool's name, as `toolscore tools` shows it.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="JSON | key=value",
            help="Give the arguments as a JSON object or as key=value pairs. Give - to read the object from stdin.",
        ),
    ] = None,
    manifests: Manifests = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole MCP result as JSON.")] = False,
    workspace: Annotated[str, typer.Option(help="Make the call in this workspace.")] = DEFAULT_WORKSPACE,
    run: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Record the call in the run with this label.")
    ] = None,
) -> None:
    """Call a tool and print its result. The exit status is 1 if the tool fails."""
    Identity(DEFAULT_AGENT, workspace, run).checked()
    json_arguments, text_arguments = _parse_arguments(arguments or [])
    result = _call_tool(manifests, tool, json_arguments, text_arguments, workspace=workspace, run=run)
    if as_json:
        print_json(result)
    elif text := readable(result, "; --json prints it whole"):
        if result.get("isError"):
            warn(text)
        elif sys.stdout.isatty():
            say(text)
        else:
            print(text)  # a program that reads it needs it unescaped
    if result.get("isError"):
        raise typer.Exit(1)


@in_event_loop
async def _call_tool(
    manifests: list[Path] | None,
    tool: str,
    json_arguments: JsonObject,
    text_arguments: dict[str, str],
    *,
    workspace: str,
    run: str | None,
) -> JsonObject:
    arguments = dict(json_arguments)
    async with open_gateway(manifests) as gateway:
        # An unknown tool is called all the same, because the gateway says best what is wrong with it.
        definition = await gateway.find_tool(tool) if text_arguments else None
        schemas = definition["inputSchema"].get("properties") if definition else None
        for name, text in text_arguments.items():
            arguments[name] = value_from_text(text, (schemas or {}).get(name))
        result = await gateway.call_tool(tool, arguments, workspace=workspace, run=run, caller=TerminalCaller())
    return plain(without_stateless_fields("tools/call", result))


def _parse_arguments(words: list[str]) -> tuple[JsonObject, dict[str, str]]:
    """Returns the JSON object, if the first word is one, and the key=value pairs."""
    given: Any = {}
    if words and (words[0] == "-" or words[0].lstrip().startswith(("{", "["))):
        first, *words = words
        try:
            given = parse_json(sys.stdin.buffer.read() if first == "-" else first)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"The arguments are not valid JSON ({error}). Put them in single quotes, or write key=value."
            ) from None
        if not isinstance(given, dict):
            raise UsageError('The arguments must be a JSON object, as in \'{"path": "notes.txt"}\'.')
    return given, parse_pairs(words, "=", "key=value or a JSON object")

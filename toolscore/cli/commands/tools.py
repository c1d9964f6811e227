"""`tools` and `call`."""

import json
import sys
from typing import Annotated, Any

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.options import AsJson, Manifests, pairs
from toolscore.cli.output import indented, print_json, print_table, say, warn
from toolscore.common.errors import Failure, UsageError
from toolscore.protocol.messages import JsonObject, plain, readable


def tools(manifests: Manifests = None, as_json: AsJson = False) -> None:
    """List the tools, under the names that agents see."""
    from toolscore.cli.access import open_access

    async def fetch() -> tuple[list[JsonObject], list[JsonObject]]:
        async with open_access(manifests) as access:
            listed = await access.tools()
            try:
                return listed, await access.statuses()
            except Failure:  # a key is enough to list tools; the admin token only adds why some are missing
                return listed, []

    listed, statuses = run(fetch())
    if as_json:
        print_json(listed)
    elif listed:
        print_table(("tool", "description"), [(each["name"], summary(each)) for each in listed])
    elif not statuses:
        say("There are no servers yet. Add one with `toolscore add`.")
    for trouble in troubles(statuses):
        warn(trouble)
    if not listed and any(each["error"] for each in statuses):
        raise typer.Exit(1)


def troubles(statuses: list[JsonObject]) -> list[str]:
    return [
        indented(text)
        for each in statuses
        for text in (
            *([f"{each['name']} {each['error']}"] if each["error"] else []),
            *(f"{each['name']}: {warning}" for warning in each["warnings"]),
        )
    ]


def summary(tool: JsonObject) -> str:
    return str(tool.get("description", "")).strip().partition("\n\n")[0][:300]


def call(
    tool: Annotated[str, typer.Argument(help="The tool's name, as `toolscore tools` shows it.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="JSON | key=value", help="A JSON object, - to read one from stdin, or pairs."),
    ] = None,
    manifests: Manifests = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole MCP result.")] = False,
    workspace: Annotated[str, typer.Option(help="The workspace to call in.")] = "default",
    label: Annotated[str | None, typer.Option("--run", metavar="LABEL", help="The run's label.")] = None,
) -> None:
    """Call a tool and print its result. The exit status is 1 if the tool fails."""
    from toolscore.cli.access import open_access
    from toolscore.cli.terminal_caller import TerminalCaller
    from toolscore.protocol.server.version_compat import without_stateless_fields

    given, as_text = _read_arguments(arguments or [])

    async def make_call() -> JsonObject:
        async with open_access(manifests, workspace, label) as access:
            definition = await access.definition(tool)
            properties = definition["inputSchema"].get("properties") or {}
            typed = {name: value_from_text(text, properties.get(name)) for name, text in as_text.items()}
            result = await access.call(definition, {**given, **typed}, TerminalCaller())
            return plain(without_stateless_fields("tools/call", result))

    result = run(make_call())
    if as_json:
        print_json(result)
    elif text := readable(result, "; --json prints it whole"):
        # Into a pipe it goes as it is, for other programs to read.
        (warn if result.get("isError") else say if sys.stdout.isatty() else print)(text)
    if result.get("isError"):
        raise typer.Exit(1)


def _read_arguments(words: list[str]) -> tuple[JsonObject, dict[str, str]]:
    given: Any = {}
    if words and (words[0] == "-" or words[0].lstrip().startswith(("{", "["))):
        try:
            given = json.loads(sys.stdin.buffer.read() if words[0] == "-" else words[0], parse_constant=_refuse)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"The arguments are not valid JSON ({error}). Put them in single quotes, or write key=value."
            ) from None
        if not isinstance(given, dict):
            raise UsageError('The arguments must be a JSON object, as in \'{"path": "notes.txt"}\'.')
        words = words[1:]
    return given, pairs(words, "=", "key=value or a JSON object")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def value_from_text(text: str, schema: object) -> Any:
    """`zip=01234` stays text where the schema takes text; elsewhere `count=5` is a number."""
    options = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())] if isinstance(schema, dict) else []
    declared = [option.get("type") for option in options if isinstance(option, dict)]
    kinds = [kind for each in declared for kind in (each if isinstance(each, list) else [each])]
    if "string" in kinds and not (text == "null" and "null" in kinds):
        return text
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return text

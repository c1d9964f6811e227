"""Reading a tool's arguments from the command line, and printing its result."""

import sys
from typing import Annotated, Any

import typer

from toolscore.cli.output import print_json, say, warn
from toolscore.cli.values import parse_pairs
from toolscore.common import shell_words
from toolscore.common.errors import UsageError
from toolscore.common.typed_text import parse_json
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import JsonObject, readable

ToolArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="JSON | key=value",
        help="Give the arguments as a JSON object or as key=value pairs. Give - to read the object from stdin. "
        "Where the tool takes a File, key=@PATH sends that file.",
    ),
]


def print_result(result: JsonObject, *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        _print_content(result)
    if result.get("isError"):
        raise typer.Exit(1)


def _print_content(result: JsonObject) -> None:
    """Notices go to stderr, so that stdout is still the value alone."""
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    notices = [each for each in blocks if isinstance(each, dict) and each.get("_meta") == {meta_keys.NOTICE: True}]
    rest = [each for each in blocks if each not in notices]
    if text := readable({**result, "content": rest}, "; --json prints it whole"):
        if result.get("isError"):
            warn(text)
        elif sys.stdout.isatty():
            say(text)
        else:
            print(text)  # a program that reads it needs it unescaped
    if notices:
        warn(readable({"content": notices}))


def parse_arguments(tool: str, words: list[str]) -> tuple[JsonObject, dict[str, str]]:
    """Returns the JSON object, if the first word is one, and the key=value pairs."""
    _refuse_options([tool, *words])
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


def _refuse_options(words: list[str]) -> None:
    """People write `--amount 100`. That cannot work for every tool, as its argument may be named `json` or `run`."""
    options, pairs = [], []
    for word, following in zip(words, [*words[1:], "--"], strict=True):
        if word.startswith("-") and word.strip("-"):
            option, has_value, value = word.partition("=")
            if option.lstrip("-")[:1].isdigit():
                continue  # a negative number
            options.append(option)
            value = value if has_value else "true" if following.startswith("--") else following
            pairs.append(shell_words.quote(f"{option.lstrip('-').replace('-', '_')}={value}"))
    if options:
        raise UsageError(
            f"No such option: {options[0]}. Write a tool's arguments as key=value, as in: {' '.join(pairs)}"
        )

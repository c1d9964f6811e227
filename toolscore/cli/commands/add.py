"""`toolscore add`."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from toolscore.cli.file_edits import default_manifest_text, edit_file, manifest_to_edit
from toolscore.cli.options import Manifests, refuse_if_remote
from toolscore.cli.output import say, warn
from toolscore.cli.values import parse_pairs
from toolscore.common.errors import UsageError
from toolscore.common.text import did_you_mean
from toolscore.manifest.sources import DEFAULT_MANIFEST, absolute
from toolscore.store.home import Home

_FORMS = "Write one of: `add FILE.py`, `add NAME URL`, `add NAME -- COMMAND ...`."


def add(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE.py | NAME URL | NAME -- COMMAND ...", help="What to add. A file is named after itself."
        ),
    ],
    manifests: Manifests = None,
    env: Annotated[
        list[str] | None, typer.Option("-e", "--env", metavar="NAME=VALUE", help="A variable for the server.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("-H", "--header", metavar="'NAME: VALUE'", help="A header for a URL.")
    ] = None,
) -> None:
    """Add a file of @tool functions, a URL or a command."""
    from toolscore.manifest.editor import add_server
    from toolscore.upstream.kinds import SERVER_SCHEMA

    refuse_if_remote()
    path = manifest_to_edit(manifests)
    name, entry = _entry(words, path.parent)
    headers = {key: value.strip() for key, value in parse_pairs(header, ":", "'NAME: VALUE'").items()}
    extras = {"env": parse_pairs(env, "=", "NAME=VALUE"), "headers": headers}
    beside = "" if path.exists() else ", which is new and has the built-ins too"
    with edit_file(path, default_manifest_text()) as file:
        add_server(file, SERVER_SCHEMA, name, {**entry, **{key: value for key, value in extras.items() if value}})
        file.save()
    say(f'Added "{name}" to {path}{beside}. See its tools with `toolscore tools`.')
    if re.fullmatch(r"[\w.-]+", command := entry.get("command", "")) and not shutil.which(command):
        warn(f'"{command}" is not on PATH. Install it, or correct it in the manifest.')
    _mention_other_gateways(path)


def _mention_other_gateways(path: Path) -> None:
    from toolscore.client.discovery import running_gateways

    here = [each for each in running_gateways(Home.locate()) if each.cwd == str(Path.cwd())]
    # One that serves the default manifest takes up a new one by itself.
    if here and not any({str(path), str(DEFAULT_MANIFEST)} & set(each.paths) for each in here):
        warn(f"The gateway at {here[-1].url} does not serve this manifest. Stop it, and run `toolscore launch`.")


def _entry(words: list[str], folder: Path) -> tuple[str, dict[str, Any]]:
    name, *rest = words
    if "--" not in sys.argv:
        if len(rest) == 1 and re.match(r"https?://", rest[0], re.IGNORECASE):
            return name, {"url": rest[0]}
        target = absolute(words[-1])
        if len(words) <= 2 and (target.suffix.lower() == ".py" or target.is_dir()):
            if not target.exists():
                raise UsageError(f"There is no file {target}.{did_you_mean(target.name, os.listdir())}")  # noqa: PTH208
            return name if rest else target.stem, {"python": _as_seen_from(folder, target)}
        raise UsageError(_what_was_meant(name, rest) + _FORMS)
    if not rest or rest[0].startswith("-"):
        raise UsageError(_FORMS)
    entry: dict[str, Any] = {"command": rest[0], **({"args": rest[1:]} if rest[1:] else {})}
    # A server starts in the manifest's folder, and these words were written for this one.
    if folder != Path.cwd() and any(os.path.exists(word) and not os.path.isabs(word) for word in rest):  # noqa: PTH110, PTH117
        entry["cwd"] = _as_seen_from(folder, Path.cwd())
    return name, entry


def _what_was_meant(name: str, rest: list[str]) -> str:
    if rest and shutil.which(rest[0]):
        return f"Put -- before the command: toolscore add {shlex.join([name, '--', *rest])}\n"
    if len(rest) == 1 and re.match(r"(localhost|[\w-]+(\.[\w-]+)+)[:/]", rest[0]):
        return "A URL starts with http:// or https://.\n"
    return ""


def _as_seen_from(folder: Path, target: Path) -> str:
    text = f"./{target.relative_to(folder).as_posix()}" if target.is_relative_to(folder) else str(target)
    return text.replace("${", "$${")

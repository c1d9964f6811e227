"""`toolscore add`."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from toolscore.cli.manifest_files import default_manifest_text, edit_file, manifest_to_edit
from toolscore.cli.options import Manifests, warn_if_remote
from toolscore.cli.output import say, warn
from toolscore.cli.values import parse_pairs
from toolscore.client.discovery import running_gateways
from toolscore.common.errors import UsageError
from toolscore.common.text import did_you_mean
from toolscore.manifest.sources import DEFAULT_MANIFEST, absolute
from toolscore.store.home import Home

_USAGE = "Write one of: `add FILE.py`, `add NAME URL`, `add NAME -- COMMAND ...`."


def add(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE.py | NAME URL | NAME -- COMMAND ...",
            help="Say what to add. A Python file's server is named after the file.",
        ),
    ],
    manifests: Manifests = None,
    env: Annotated[
        list[str] | None,
        typer.Option("-e", "--env", metavar="NAME=VALUE", help="Set this environment variable for the server."),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option("-H", "--header", metavar="'NAME: VALUE'", help="Send this header with each request to the URL."),
    ] = None,
) -> None:
    """Add a server to the manifest. It can be a file of @tool functions, a URL or a command."""
    from toolscore.manifest.editor import add_server
    from toolscore.upstream.kinds import SERVER_SCHEMA

    warn_if_remote()
    path = manifest_to_edit(manifests)
    # The parser takes the `--` out of the words, so only the command line shows whether it was there.
    name, entry = _command_entry(words, path.parent) if "--" in sys.argv else _url_or_python_entry(words, path.parent)
    if env:
        entry["env"] = parse_pairs(env, "=", "NAME=VALUE")
    if header:
        entry["headers"] = {key: value.strip() for key, value in parse_pairs(header, ":", "'NAME: VALUE'").items()}
    note = "" if path.exists() else ", which is new and has the built-ins too"
    with edit_file(path, default_manifest_text()) as file:
        add_server(file, SERVER_SCHEMA, name, entry)
        file.save()
    say(f'Added "{name}" to {path}{note}. See its tools with `toolscore tools`.')
    command = entry.get("command", "")
    if re.fullmatch(r"[\w.-]+", command) and not shutil.which(command):
        warn(f'"{command}" is not on PATH. Install it, or correct it in the manifest.')
    _warn_if_not_served(path)


def _command_entry(words: list[str], manifest_folder: Path) -> tuple[str, dict[str, Any]]:
    name, *command = words
    if not command or command[0].startswith("-"):
        raise UsageError(_USAGE)
    entry: dict[str, Any] = {"command": command[0]}
    if command[1:]:
        entry["args"] = command[1:]
    # A server starts in the manifest's folder, but relative paths in these words were written for the current one.
    has_relative_path = any(os.path.exists(word) and not os.path.isabs(word) for word in command)  # noqa: PTH110, PTH117
    if has_relative_path and manifest_folder != Path.cwd():
        entry["cwd"] = _path_in_manifest(Path.cwd(), manifest_folder)
    return name, entry


def _url_or_python_entry(words: list[str], manifest_folder: Path) -> tuple[str, dict[str, Any]]:
    name, *rest = words
    if len(rest) == 1 and re.match(r"https?://", rest[0], re.IGNORECASE):
        return name, {"url": rest[0]}
    target = absolute(words[-1])
    is_python = target.suffix.lower() == ".py" or target.is_dir()
    if len(words) > 2 or not is_python:
        raise UsageError(_hint(name, rest) + _USAGE)
    if not target.exists():
        raise UsageError(f"There is no file {target}.{did_you_mean(target.name, os.listdir())}")  # noqa: PTH208
    return name if rest else target.stem, {"python": _path_in_manifest(target, manifest_folder)}


def _hint(name: str, rest: list[str]) -> str:
    if rest and shutil.which(rest[0]):
        return f"Put -- before the command: toolscore add {shlex.join([name, '--', *rest])}\n"
    if len(rest) == 1 and re.match(r"(localhost|[\w-]+(\.[\w-]+)+)[:/]", rest[0]):
        return "A URL starts with http:// or https://.\n"
    return ""


def _path_in_manifest(target: Path, folder: Path) -> str:
    """The path is relative if it is under the manifest's folder, and is escaped so that it names no variable."""
    text = f"./{target.relative_to(folder).as_posix()}" if target.is_relative_to(folder) else str(target)
    return text.replace("${", "$${")


def _warn_if_not_served(manifest: Path) -> None:
    here = [gateway for gateway in running_gateways(Home.locate()) if gateway.cwd == str(Path.cwd())]
    # A gateway that serves the default manifest switches to a new one by itself.
    served = {path for gateway in here for path in gateway.paths}
    if here and served.isdisjoint({str(manifest), str(DEFAULT_MANIFEST)}):
        warn(f"The gateway at {here[-1].url} does not serve this manifest. Stop it, and run `toolscore launch`.")

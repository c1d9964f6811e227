"""`toolscore add`."""

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from toolscore.authoring.source_files import Target
from toolscore.cli.event_loop import run
from toolscore.cli.manifest_files import default_manifest_text, edit_file, load_manifest, manifest_to_edit
from toolscore.cli.mounts import sandbox_keys, warn_about_paths
from toolscore.cli.options import Manifests, MountOptions, warn_if_remote
from toolscore.cli.output import hide_server_notices, say, warn
from toolscore.cli.values import parse_pairs
from toolscore.client.discovery import running_gateways
from toolscore.common import shell_words
from toolscore.common.errors import UsageError
from toolscore.common.programs import which
from toolscore.common.text import did_you_mean
from toolscore.manifest.sources import DEFAULT_MANIFEST, Sources, absolute, is_python_target, server_name_for
from toolscore.store.home import Home

_USAGE = "Write one of: `add FILE.py`, `add FILE.whl`, `add PACKAGE`, `add NAME URL`, `add NAME -- COMMAND ...`."


def add(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE.py | FILE.whl | PACKAGE | NAME URL | NAME -- COMMAND ...",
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
    requirements: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PACKAGE", help="Install this package for a Python server, such as fastmcp."),
    ] = None,
    interpreter: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="Run a Python server with this Python, such as .venv/bin/python."),
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Run the server in a sandbox.")] = False,
    mounts: MountOptions = None,
) -> None:
    """Add a server to the manifest. It can be Python code, a URL or a command.

    Python code is a file, a folder, a wheel or an installed package, with @tool functions or a FastMCP or MCP SDK
    server. It is started once. If it does not load, the entry stays and the exit status is 1. Adding the same code
    again with --with, --interpreter or --env changes those keys of its entry.
    """
    from toolscore.manifest.editor import add_server, change_python_server
    from toolscore.upstream.kinds import SERVER_SCHEMA

    warn_if_remote()
    path = manifest_to_edit(manifests)
    # The parser takes the `--` out of the words, so only the command line shows whether it was there.
    if "--" in sys.argv:
        name, entry = _command_entry(words, path.parent)
    else:
        name, entry = _url_or_python_entry(words, path.parent, in_other_environment=bool(requirements or interpreter))
    if requirements:
        entry["requirements"] = requirements
    if interpreter:
        is_path = Path(interpreter).name != interpreter
        entry["interpreter"] = _path_in_manifest(absolute(interpreter), path.parent) if is_path else interpreter
    if env:
        entry["env"] = parse_pairs(env, "=", "NAME=VALUE")
    if header:
        entry["headers"] = {key: value.strip() for key, value in parse_pairs(header, ":", "'NAME: VALUE'").items()}
    entry |= sandbox_keys(sandbox, mounts or [])
    note = "" if path.exists() else ", which is new and has the built-ins too"
    with edit_file(path, default_manifest_text()) as file:
        is_changed = change_python_server(file, SERVER_SCHEMA, name, entry)
        if not is_changed:
            add_server(file, SERVER_SCHEMA, name, entry)
        file.save()
    loads, problems = _try_to_load(name, path) if "python" in entry else (True, [])
    if loads:
        done = f'Changed "{name}" in' if is_changed else f'Added "{name}" to'
        say(f"{done} {path}{note}. See its tools with `toolscore tools`.")
    else:
        say(f'Wrote "{name}" to {path}{note}, but it does not load.')
    for problem in problems:
        warn(problem)
    _warn_about_entry(name, entry, path)
    _warn_if_not_served(path)
    if not loads:
        warn(
            f"Correct that and run `toolscore doctor`, or undo this with `toolscore remove {shell_words.quote(name)}`."
        )
        raise typer.Exit(1)


def _warn_about_entry(name: str, entry: dict[str, Any], path: Path) -> None:
    if entry.get("sandbox"):
        warn_about_paths(name, path)
    command = entry.get("command", "")
    if re.fullmatch(r"[\w.-]+", command) and not which(command):
        warn(f'"{command}" is not on PATH. Install it, or correct it in the manifest.')


def _try_to_load(name: str, path: Path) -> tuple[bool, list[str]]:
    """Start the server once. Returns whether the entry is usable, and what is wrong with it."""
    from toolscore.app.survey import survey
    from toolscore.store.store import Store

    hide_server_notices()
    home = Home.locate()
    sources = Sources((path,))
    with Store(home) as store:
        manifest = load_manifest(sources, home, store.secrets.get, lenient=True)
        if name not in manifest.servers:
            return False, [str(problem) for problem in manifest.problems]
        entry = manifest.servers[name]
        manifest.servers = {name: entry}
        surveyed = run(survey(sources, store, manifest))
    problems = [entry.redact(each) for each in surveyed.catalogs[name].server.listing.problems]
    problems += [f"{name} {each['error']}" for each in surveyed.statuses if each["error"]]
    # It is usual to set a secret or a variable after adding the server that needs it.
    return name in surveyed.definitions or bool(entry.unresolved) or entry.is_per_agent, problems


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


def _url_or_python_entry(
    words: list[str], manifest_folder: Path, *, in_other_environment: bool
) -> tuple[str, dict[str, Any]]:
    name, *rest = words
    if len(rest) == 1 and re.match(r"https?://", rest[0], re.IGNORECASE):
        return name, {"url": rest[0]}
    place, server = Target.parse(words[-1])
    file = absolute(place)
    if len(words) <= 2 and is_python_target(file):
        if not file.exists():
            raise UsageError(f"There is no file {file}.{did_you_mean(file.name, os.listdir())}")  # noqa: PTH208
        target = Target(_path_in_manifest(file, manifest_folder), server)
        return name if rest else server_name_for(file), {"python": str(target)}
    is_module_name = len(words) <= 2 and all(map(str.isidentifier, place.split(".")))
    package = place.partition(".")[0]
    if is_module_name and (in_other_environment or importlib.util.find_spec(package)):
        return name if rest else package, {"python": words[-1]}
    if is_module_name and not rest:
        raise UsageError(
            f"There is no folder {place}, and ToolScore's Python has no such package. Give its wheel, or name a Python "
            f"that has it: toolscore add {words[-1]} --interpreter PYTHON\n{_USAGE}"
        )
    raise UsageError(_hint(name, rest) + _USAGE)


def _hint(name: str, rest: list[str]) -> str:
    if rest and which(rest[0]):
        return f"Put -- before the command: toolscore add {shell_words.join([name, '--', *rest])}\n"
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

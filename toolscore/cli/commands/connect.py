"""`connect`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from toolscore.cli.commands.import_servers import Ledger
from toolscore.cli.file_edits import default_manifest_text, edit_file
from toolscore.cli.installation import own_command
from toolscore.cli.options import Manifests, checked_workspace_dir, refuse_if_remote, sources_of
from toolscore.cli.output import say, warn
from toolscore.common.errors import UsageError
from toolscore.common.files import write_atomically
from toolscore.manifest.clients.known import ClientApp, client_named, known_clients
from toolscore.manifest.json_file import JsonFile
from toolscore.manifest.sources import DEFAULT_MANIFEST, MANIFEST_NAME, Sources
from toolscore.store.home import SECRET_KEY, Home

COMPACT_SERVER = "registry"
_ALWAYS_SET = {"HOME", "USER", "LOGNAME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PATH"}


def connect(
    name: Annotated[
        str | None, typer.Argument(metavar="CLIENT", help="Such as claude-desktop, claude-code, cursor or vscode.")
    ] = None,
    manifests: Manifests = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also remove the client's entries that the manifest now has.")
    ] = False,
    compact: Annotated[bool, typer.Option("--compact", help=f"Connect /mcp/{COMPACT_SERVER}, not every tool.")] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give this client a workspace of its own.")
    ] = None,
    workspace_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your own folder, as the default workspace. Agents can change it."),
    ] = None,
) -> None:
    """Set a client up to use ToolScore. For some, this prints what to paste."""
    from toolscore.cli.gateways import mention_other_gateways
    from toolscore.client.discovery import running_gateways

    refuse_if_remote()
    client, home = client_named(name) if name else None, Home.locate()
    if replace and not (client and client.is_writable):
        writable = ", ".join(each.name for each in known_clients() if each.is_writable)
        raise UsageError(f"--replace works for {writable}. Elsewhere, remove the imported entries by hand.")
    sources, project = sources_of(manifests, home), workspace_dir and checked_workspace_dir(workspace_dir, home)
    if sources.manifests == (DEFAULT_MANIFEST,):  # the client must name a file, for later edits to reach it
        write_atomically(home.folder() / MANIFEST_NAME, default_manifest_text().encode())
        sources = sources_of(None, home)
        warn(f"This folder has no manifest, so {sources} was made. `toolscore add` writes there from now on.")
    if not manifests:
        mention_other_gateways(sources, running_gateways(home))
    if not _check(sources, home, compact=compact) and replace:
        warn("So none of the client's own entries were removed.")
        replace = False
    command, *arguments = own_command()
    arguments += ["launch", "--stdio", *sources.arguments]
    arguments += ["--workspace", workspace] if workspace else []
    arguments += ["--workspace-dir", str(project)] if project else []
    entry = {
        "command": command,
        "args": arguments + (["--server", COMPACT_SERVER] if compact else []),
        "env": {"PATH": _shell_path(), "TOOLSCORE_HOME": str(home.path)},
    }
    if client is None:
        warn(f"Name a client to have it set up: {', '.join(each.name for each in known_clients())}.")
        warn("Most others take this:")
        say(json.dumps({"mcpServers": {"toolscore": entry}}, indent=2))
    elif client.is_writable:
        _write(client, entry, sources, replace=replace)
    else:
        warn(f"Paste this into {next(iter(client.files()), client.user_files[0])}:")
        say(client.snippet(entry))


def _shell_path() -> str:
    """Desktop programs lack it. Relative folders would mean something else to them."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(folder for folder in folders if Path(folder).is_absolute())


def _check(sources: Sources, home: Home, *, compact: bool) -> bool:
    """Whether the client will be able to connect."""
    from toolscore.app.builtins.registry.server import implied_registry
    from toolscore.manifest.loader import load
    from toolscore.store.store import Store
    from toolscore.upstream.kinds import SERVER_SCHEMA

    with Store(home) as store:
        manifest = load(sources, SERVER_SCHEMA, home.path, store.secrets.get).checked()
    if needed := sorted(
        {name for entry in manifest.servers.values() for name in entry.required_variables} - _ALWAYS_SET
    ):
        warn(
            f"Servers need {', '.join(needed)} from your shell. A desktop program lacks them, so those fail. "
            'Put each in an "envFile", or store it with `toolscore secrets set`.'
        )
    if os.environ.get(SECRET_KEY):
        warn(f'{SECRET_KEY} is not written to the client. If it needs it, add it to its "env".')
    entry = manifest.servers.get(COMPACT_SERVER)
    if (
        compact
        and not implied_registry(manifest)
        and (entry is None or entry.settings.disabled or entry.settings.builtin_name != COMPACT_SERVER)
    ):
        warn(f'The manifest does not serve the built-in "{COMPACT_SERVER}" under that name, which --compact needs.')
        return False
    return True


def _write(client: ClientApp, entry: dict[str, Any], sources: Sources, *, replace: bool) -> None:
    target = client.user_files[0]
    with edit_file(target, is_manifest=False) as main_file:
        # Everything is read before anything is written, so that one broken file changes nothing.
        others = [JsonFile(path) for path in client.files() if replace and path != target]
        removed = {file.path: _remove_imported(file, sources) for file in (main_file, *others) if replace}
        earlier = main_file.data.get(client.section)
        earlier = earlier.get("toolscore") if isinstance(earlier, dict) else None
        if isinstance(earlier, dict) and isinstance(earlier.get("env"), dict):
            entry = {**entry, "env": {**earlier["env"], **entry["env"]}}  # what the user added there stays
        if isinstance(earlier, dict) and isinstance(was := earlier.get("args"), list) and was != entry["args"]:
            say(f"Until now it ran: toolscore {shlex.join(map(str, was))}")
        if earlier != client.format_entry(entry):
            main_file.set((client.section, "toolscore"), client.format_entry(entry))
        for file in (main_file, *others):
            if backup := file.save(backup=True):
                say(f"The earlier {file.path.name} is kept as {backup}.")
            if removed.get(file.path):
                say(f"Removed from {file.path}: {', '.join(removed[file.path])}.")
                if file.path not in client.user_files:
                    warn(
                        f"If others share {file.path.name} with you, they still need those: do not commit this change."
                    )
    say(f"ToolScore is in {target}, serving {sources}. Restart {client.title} to use it.")


def _remove_imported(file: JsonFile, sources: Sources) -> list[str]:
    from toolscore.manifest.editor import servers_in
    from toolscore.manifest.importer import find_candidates
    from toolscore.upstream.kinds import SERVER_SCHEMA

    removed: dict[tuple[str | int, ...], str] = {}
    for path in sources.manifests:
        if not file.path.exists() or path == file.path or path.suffix not in (".json", ".jsonc"):
            continue
        manifest, ledger = JsonFile(path), Ledger(path)
        enabled = {each.name for each in servers_in(manifest, SERVER_SCHEMA) if not each.data.get("disabled")}
        for candidate in find_candidates(file.path, SERVER_SCHEMA, path.parent).candidates:
            if candidate.key[0] == "projects" and not Path.cwd().is_relative_to(str(candidate.key[1])):
                continue
            name = ledger.counterpart(candidate, manifest)
            if name in enabled or (name and candidate.settings.disabled):
                removed[candidate.key] = candidate.name
    for key in removed:
        file.remove(key)
    return list(removed.values())

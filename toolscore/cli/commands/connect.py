"""`toolscore connect`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from toolscore.cli.gateways import mention_other_gateways
from toolscore.cli.installation import own_command
from toolscore.cli.manifest_files import default_manifest_text, edit_file, load_manifest
from toolscore.cli.options import Manifests, WorkspaceDir, checked_workspace_dir, sources_of, warn_if_remote
from toolscore.cli.output import say, warn
from toolscore.cli.remote_gateway import RELAY_SERVER, RemoteGateway
from toolscore.cli.replacement import Replacement
from toolscore.client.address import URL_VARIABLE, base_url, remote_url
from toolscore.client.discovery import running_gateways
from toolscore.common import shell_words
from toolscore.common.errors import UsageError
from toolscore.common.files import write_atomically
from toolscore.manifest.clients.known import ClientApp, UrlFormat, client_named, known_clients
from toolscore.manifest.jsonc_editor import JsonFile
from toolscore.manifest.sources import DEFAULT_MANIFEST, MANIFEST_NAME, Sources
from toolscore.store.home import AGENT_KEY, SECRET_KEY, Home

COMPACT_SERVER = "registry"
_DESKTOP_VARIABLES = {"HOME", "USER", "LOGNAME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PATH"}  # always set


def connect(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="CLIENT", help="Name the client, such as claude-desktop, claude-code, cursor or vscode."
        ),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help=f"Use the gateway at this address, with the key in {AGENT_KEY} or else by signing in. "
            f"The default is {URL_VARIABLE}.",
        ),
    ] = None,
    manifests: Manifests = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Also remove the client's own entries for servers that the manifest has and that start."
        ),
    ] = False,
    compact: Annotated[
        bool,
        typer.Option(
            "--compact", help=f"Offer the client only the tools of /mcp/{COMPACT_SERVER}, which find and call the rest."
        ),
    ] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give this client a workspace of its own, with this name.")
    ] = None,
    workspace_dir: WorkspaceDir = None,
) -> None:
    """Set up an MCP client to use ToolScore. If its file cannot be edited, this prints what to paste there."""
    client = client_named(name) if name else None
    needs_this_machine = bool(manifests or replace or workspace_dir)
    if url is not None and needs_this_machine:
        raise UsageError("-c, --replace and --workspace-dir are for a gateway on this machine. Drop them, or --url.")
    address = remote_url() if url is None else base_url(url, "--url")
    if address and not needs_this_machine:
        _connect_elsewhere(client, RemoteGateway.at(address, COMPACT_SERVER if compact else None, workspace))
        return
    warn_if_remote()
    if replace and not (client and client.is_writable):
        writable = ", ".join(each.name for each in known_clients() if each.is_writable)
        raise UsageError(f"--replace works for {writable}. Elsewhere, remove the imported entries by hand.")
    home = Home.locate()
    flags = []
    if workspace:
        flags += ["--workspace", workspace]
    if workspace_dir:
        flags += ["--workspace-dir", str(checked_workspace_dir(workspace_dir, home))]
    if compact:
        flags += ["--server", COMPACT_SERVER]
    sources = _sources_with_a_file(manifests, home)
    if not manifests:
        mention_other_gateways(sources, running_gateways(home))
    will_connect = _check_manifest(sources, home, compact=compact)
    if replace and not will_connect:
        warn("So none of the client's own entries were removed.")
        replace = False
    entry = _client_entry(sources, home, flags)
    if client and client.is_writable:
        _write_entry(client, entry, f"serving {sources}", Replacement(sources, home) if replace else None)
    else:
        _print_entry(client, client.format_entry(entry) if client else entry)


def _connect_elsewhere(client: ClientApp | None, gateway: RemoteGateway) -> None:
    if problem := gateway.check():
        warn(f"The client may not be able to use the gateway at {gateway.url}. {problem}")
    login = "The client will ask you to sign in, in a browser."
    if url_format := (client.url_format if client else UrlFormat("http")):
        entry = url_format.entry(gateway.url, gateway.headers)
        if gateway.key:
            warn(f"The entry holds the key in {AGENT_KEY}, so do not share it.")
    else:
        home = Home.locate()
        sources = Sources((gateway.write_relay_manifest(home),))
        entry = _client_entry(sources, home, ["--server", RELAY_SERVER])
        entry["env"][URL_VARIABLE] = ""
        command = shell_words.join(["toolscore", "login", RELAY_SERVER, *sources.arguments])
        login = f"First sign in{f', with {URL_VARIABLE} unset' if remote_url() else ''}: {command}"
    if client and client.is_writable:
        _write_entry(client, entry, f"for the gateway at {gateway.url}")
    else:
        _print_entry(client, entry)
    if not gateway.key:
        warn(login)


def _print_entry(client: ClientApp | None, formatted: dict[str, Any]) -> None:
    if client is None:
        warn(f"Name a client to have it set up: {', '.join(each.name for each in known_clients())}.")
        warn("Most others take this:")
        say(json.dumps({"mcpServers": {"toolscore": formatted}}, indent=2))
    else:
        warn(f"Paste this into {client.entry_file}:")
        say(client.snippet(formatted))


def _sources_with_a_file(manifests: list[Path] | None, home: Home) -> Sources:
    """The client must name a manifest of the user's, or later edits would not reach it."""
    sources = sources_of(manifests, home)
    if sources.manifests == (DEFAULT_MANIFEST,):
        write_atomically(home.folder() / MANIFEST_NAME, default_manifest_text().encode())
        sources = sources_of(None, home)
        warn(f"This folder has no manifest, so {sources} was made. `toolscore add` writes there from now on.")
    return sources


def _client_entry(sources: Sources, home: Home, flags: list[str]) -> dict[str, Any]:
    command, *arguments = own_command()
    # A desktop program lacks the shell's PATH. Relative folders are left out, because it runs in another folder.
    folders = [folder for folder in os.environ.get("PATH", os.defpath).split(os.pathsep) if Path(folder).is_absolute()]
    return {
        "command": command,
        "args": [*arguments, "launch", "--stdio", *sources.arguments, *flags],
        "env": {"PATH": os.pathsep.join(folders), "TOOLSCORE_HOME": str(home.path)},
    }


def _check_manifest(sources: Sources, home: Home, *, compact: bool) -> bool:
    """Warn of what will not work from a desktop program. Returns whether the client will be able to connect."""
    from toolscore.app.builtins.registry.server import implied_registry
    from toolscore.store.store import Store

    with Store(home) as store:
        manifest = load_manifest(sources, home, store.secrets.get).checked()
    variables = {name for entry in manifest.servers.values() for name in entry.required_variables}
    if from_shell := sorted(variables - _DESKTOP_VARIABLES):
        warn(
            f"Servers need {', '.join(from_shell)} from your shell. A desktop program lacks them, so those fail. "
            'Put each in an "envFile", or store it with `toolscore secrets set`.'
        )
    for variable in (SECRET_KEY, URL_VARIABLE):
        if os.environ.get(variable):
            warn(f'{variable} is not written to the client. If the client needs it, add it to its "env".')
    entry = manifest.servers.get(COMPACT_SERVER)
    is_declared = entry and not entry.settings.disabled and entry.settings.builtin_name == COMPACT_SERVER
    if compact and not (is_declared or implied_registry(manifest)):
        warn(f'The manifest does not serve the built-in "{COMPACT_SERVER}" under that name, which --compact needs.')
        return False
    return True


def _write_entry(
    client: ClientApp, entry: dict[str, Any], purpose: str, replacement: Replacement | None = None
) -> None:
    target = client.entry_file
    is_installed = target.exists() or (target.parent.is_dir() and target.parent != Path.home())
    paths = [path for path in dict.fromkeys([target, *client.files()]) if path not in client.other_files]
    if replacement:
        # This may take minutes, so it is done before the lock is taken and the files are read for editing.
        env = _own_variables(JsonFile(target), client) | entry["env"]
        replacement.start_copies(paths, env, has_shell=client.name == "claude-code")
    with edit_file(target, is_manifest=False) as main_file:
        # Every file is read before any is written, so that one broken file changes nothing.
        files = [main_file]
        outcomes = {}
        if replacement:
            files += [JsonFile(path) for path in paths if path != target]
            outcomes = {file.path: replacement.remove_originals(file) for file in files}
        _set_entry(main_file, client, entry)
        for file in files:
            if backup := file.save(backup=True, private="headers" in entry):
                say(f"The earlier {file.path.name} is kept as {backup}.")
            removed, kept = outcomes.get(file.path, ([], []))
            if removed:
                say(f"Removed from {file.path}: {', '.join(removed)}.")
            if removed and file.path in client.project_files():
                warn(f"If others share {file.path.name} with you, they still need those: do not commit this change.")
            for name, reason in kept:
                warn(f'Kept "{name}" in {file.path}, because {reason}')
    say(f"ToolScore is in {target}, {purpose}. Restart {client.title} to use it.")
    if not is_installed:
        warn(
            f"{client.title} had no settings there. If it is installed and keeps them elsewhere, it will not read "
            "that file: run `toolscore connect` with no client, and paste the entry into its own."
        )


def _earlier_entry(file: JsonFile, client: ClientApp) -> dict[str, Any]:
    section = file.data.get(client.section)
    earlier = section.get("toolscore") if isinstance(section, dict) else None
    return earlier if isinstance(earlier, dict) else {}


def _own_variables(file: JsonFile, client: ClientApp) -> dict[str, Any]:
    """The "env" that ToolScore's entry has now. The variables that the user added to it stay."""
    env = _earlier_entry(file, client).get("env")
    return env if isinstance(env, dict) else {}


def _set_entry(file: JsonFile, client: ClientApp, entry: dict[str, Any]) -> None:
    earlier = _earlier_entry(file, client)
    if isinstance(earlier.get("args"), list) and earlier["args"] != entry.get("args"):
        say(f"This replaces an entry that ran: toolscore {shell_words.join(map(str, earlier['args']))}")
    if "url" in entry:
        formatted = entry
    else:
        if "url" in earlier:
            say('Until now "toolscore" was a URL. It now starts a gateway on this machine.')
        formatted = client.format_entry({**entry, "env": _own_variables(file, client) | entry["env"]})
    if formatted != earlier:
        file.set((client.section, "toolscore"), formatted)

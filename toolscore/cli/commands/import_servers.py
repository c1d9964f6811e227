"""`toolscore import`. The file has a longer name, because `import` is a keyword."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.import_history import ImportHistory
from toolscore.cli.manifest_files import default_manifest_text, edit_file, load_manifest, manifest_to_edit
from toolscore.cli.options import Manifests, warn_if_remote
from toolscore.cli.output import indented, say, warn
from toolscore.common.errors import Failure, UsageError
from toolscore.common.redaction import names_a_secret
from toolscore.common.text import count
from toolscore.manifest.clients.known import known_clients
from toolscore.manifest.errors import ManifestError
from toolscore.manifest.jsonc_editor import JsonFile
from toolscore.manifest.sources import Sources, absolute
from toolscore.manifest.trust import WritablePathTrust
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.manifest.importer import ImportCandidate

# Two entries are the same server even if they differ in these.
_ADJUSTABLE_KEYS = ("tools", "onlyTools", "disabled", "timeout", "oauth")


def import_servers(
    source: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="Import from this file only, and not from every client on this machine."),
    ] = None,
    manifests: Manifests = None,
) -> None:
    """Copy the servers of other MCP clients into the manifest. The clients' own files are not changed."""
    from toolscore.manifest.importer import find_candidates
    from toolscore.upstream.kinds import SERVER_SCHEMA

    warn_if_remote()
    path = manifest_to_edit(manifests)
    if source and absolute(source) == path:
        raise UsageError(f"{path} is the manifest itself. Name the one to import into with -c.")
    clients_by_file = _files_to_import(source)
    added: list[ImportCandidate] = []
    has_failed = False
    with edit_file(path, default_manifest_text()) as manifest:
        history = ImportHistory(path)
        trust = WritablePathTrust(Home.locate().path)
        for file, client in clients_by_file.items():
            try:
                findings = find_candidates(file, SERVER_SCHEMA, path.parent, trust.read_text)
            except ManifestError as error:
                if source:
                    raise
                warn(str(error))
                has_failed = True
                continue
            if findings.candidates:
                say(str(file))
            added += [each for each in findings.candidates if _merge(each, client, manifest, history)]
            for note in (*findings.notes, *findings.problems):
                warn(f"  {note}")
            has_failed = has_failed or bool(findings.problems)
        if added:
            manifest.save(private=not path.exists() and any(map(_holds_a_key, added)))
        history.save()
    if added:
        _print_next_steps(path, added)
    elif clients_by_file:
        say("Nothing new to import.")
    else:
        say("No client's configuration was found. Name one: `toolscore import FILE`.")
    if has_failed:
        raise Failure("Not everything could be imported. Mend what is named above, and import again.")


def _files_to_import(source: Path | None) -> dict[Path, str]:
    """Each file, with the name of its client. That name is added to a server's if the server's own is taken."""
    if source:
        return {absolute(source): "imported"}
    return {file: client.name for client in known_clients() for file in client.files()}


def _merge(candidate: "ImportCandidate", client: str, manifest: JsonFile, history: ImportHistory) -> bool:
    """Add the server unless the manifest has it already. Returns whether it was added."""
    from toolscore.manifest.importer import free_name, identity, servers_by_identity
    from toolscore.upstream.kinds import SERVER_SCHEMA

    server_id = identity(candidate.settings)
    if name := history.name_in(manifest, candidate):
        same = servers_by_identity(manifest, SERVER_SCHEMA).get(server_id)
        existing = same[0].data if same else candidate.entry
        dropped = [
            key for key, value in candidate.entry.items() if key in _ADJUSTABLE_KEYS and existing.get(key) != value
        ]
        note = f"; its different {', '.join(dropped)} not carried over" if dropped else ""
        say(f'  {candidate.name}: already there as "{name}"{note}')
        history.remember(server_id, name)
        return False
    name = free_name(manifest, SERVER_SCHEMA, candidate.name, client)
    history.remember(server_id, name)
    manifest.set(("mcpServers", name), candidate.entry)
    outcome = "added, switched off as it is there" if candidate.settings.disabled else "added"
    if name != candidate.name:
        outcome += f' as "{name}", since its name was taken'
    say(f"  {candidate.name}: {outcome}")
    return True


def _holds_a_key(candidate: "ImportCandidate") -> bool:
    """Whether the entry has a secret as plain text, and not as a reference such as ${NAME}."""
    values = {**candidate.settings.env, **getattr(candidate.settings, "headers", {})}
    return any(
        names_a_secret(name) and value and not re.search(r"(?<!\$)\$\{", value) for name, value in values.items()
    )


def _print_next_steps(path: Path, added: list["ImportCandidate"]) -> None:
    from toolscore.store.store import Store

    say(f"Imported {count(len(added), 'server')} into {path}. Next: `toolscore doctor`, then `toolscore connect`.")
    if exposed := [candidate.name for candidate in added if _holds_a_key(candidate)]:
        warn(
            f"Keys are now in that file as plain text ({', '.join(exposed)}). Before you commit or share it, "
            "store each with `toolscore secrets set NAME` and write ${secret:NAME} in its place."
        )
    with Store(Home.locate()) as store:
        problems = load_manifest(Sources((path,)), store.home, store.secrets.get).problems
    if problems:
        warn(indented("\n".join(["Before it can be launched:", *map(str, problems)])))

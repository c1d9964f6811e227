"""`import`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.file_edits import default_manifest_text, edit_file, manifest_to_edit
from toolscore.cli.options import Manifests, refuse_if_remote
from toolscore.cli.output import indented, say, warn
from toolscore.common.errors import Failure, UsageError
from toolscore.common.files import write_atomically
from toolscore.common.redaction import names_a_secret
from toolscore.common.text import count
from toolscore.manifest.clients.known import known_clients
from toolscore.manifest.errors import ManifestError
from toolscore.manifest.json_file import JsonFile
from toolscore.manifest.sources import Sources, absolute
from toolscore.manifest.trust import WritablePathTrust
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.manifest.importer import ImportCandidate


class Ledger:
    """What was imported into a manifest, so that an entry is still recognised after it has been edited there."""

    def __init__(self, manifest: Path) -> None:
        self._path = Home.locate().folder("imports") / f"{Sources((manifest,)).identity}.json"
        try:
            self.names: dict[str, str] = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            self.names = {}

    def counterpart(self, candidate: "ImportCandidate", file: JsonFile) -> str | None:
        """The name that this server has in the manifest, if it is there."""
        from toolscore.manifest.editor import servers_in
        from toolscore.manifest.importer import identity, servers_by_identity
        from toolscore.upstream.kinds import SERVER_SCHEMA

        if same := servers_by_identity(file, SERVER_SCHEMA).get(key := identity(candidate.settings)):
            return same[0].name
        return next((each.name for each in servers_in(file, SERVER_SCHEMA) if each.name == self.names.get(key)), None)

    def save(self) -> None:
        write_atomically(self._path, json.dumps(self.names).encode(), private=True)


def import_servers(
    source: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="One client's file. Default: every client on this machine.")
    ] = None,
    manifests: Manifests = None,
) -> None:
    """Merge other clients' servers into the manifest. Their own files are not changed."""
    from toolscore.manifest.importer import find_candidates
    from toolscore.upstream.kinds import SERVER_SCHEMA

    refuse_if_remote()
    path = manifest_to_edit(manifests)
    files = {absolute(source): "imported"} if source else {each: c.name for c in known_clients() for each in c.files()}
    if source and path in files:
        raise UsageError(f"{path} is the manifest itself. Name the one to import into with -c.")
    added: list[ImportCandidate] = []
    has_failed = False
    with edit_file(path, default_manifest_text()) as file:
        ledger = Ledger(path)
        for other, client in files.items():
            try:
                findings = find_candidates(
                    other, SERVER_SCHEMA, path.parent, WritablePathTrust(Home.locate().path).read_text
                )
            except ManifestError as error:
                if source:
                    raise
                warn(str(error))
                has_failed = True
                continue
            if findings.candidates:
                say(str(other))
            added += [each for each in findings.candidates if _merge(each, client, file, ledger)]
            for remark in (*findings.notes, *findings.problems):
                warn(f"  {remark}")
            has_failed = has_failed or bool(findings.problems)
        if added:
            file.save(private=not path.exists() and any(map(_holds_a_key, added)))
        ledger.save()
    _conclude(path, added, len(files))
    if has_failed:
        raise Failure("Not everything could be imported. Mend what is named above, and import again.")


def _merge(candidate: "ImportCandidate", client: str, file: JsonFile, ledger: Ledger) -> bool:
    from toolscore.manifest.importer import free_name, identity, servers_by_identity
    from toolscore.upstream.kinds import SERVER_SCHEMA

    key = identity(candidate.settings)
    if name := ledger.counterpart(candidate, file):
        ours = servers_by_identity(file, SERVER_SCHEMA).get(key)
        differing = [each for each, value in candidate.entry.items() if ours and ours[0].data.get(each) != value]
        dropped = [each for each in differing if each in ("tools", "onlyTools", "disabled", "timeout", "oauth")]
        remark = f"; its different {', '.join(dropped)} not carried over" if dropped else ""
        say(f'  {candidate.name}: already there as "{name}"{remark}')
        ledger.names[key] = name
        return False
    name = ledger.names[key] = free_name(file, SERVER_SCHEMA, candidate.name, client)
    file.set(("mcpServers", name), candidate.entry)
    added = "added, switched off as it is there" if candidate.settings.disabled else "added"
    say(f"  {candidate.name}: {added}" + ("" if name == candidate.name else f' as "{name}", since its name was taken'))
    return True


def _holds_a_key(candidate: "ImportCandidate") -> bool:
    values = {**candidate.settings.env, **getattr(candidate.settings, "headers", {})}
    return any(
        names_a_secret(name) and value and not re.search(r"(?<!\$)\$\{", value) for name, value in values.items()
    )


def _conclude(path: Path, added: "list[ImportCandidate]", files: int) -> None:
    from toolscore.manifest.loader import load
    from toolscore.store.store import Store
    from toolscore.upstream.kinds import SERVER_SCHEMA

    if not added:
        say(
            "Nothing new to import."
            if files
            else "No client's configuration was found. Name one: `toolscore import FILE`."
        )
        return
    say(f"Imported {count(len(added), 'server')} into {path}. Next: `toolscore doctor`, then `toolscore connect`.")
    if exposed := [each.name for each in added if _holds_a_key(each)]:
        warn(
            f"Keys are now in that file as plain text ({', '.join(exposed)}). Before you commit or share it, "
            "store each with `toolscore secrets set NAME` and write ${secret:NAME} in its place."
        )
    with Store(Home.locate()) as store:
        if problems := load(Sources((path,)), SERVER_SCHEMA, store.home.path, store.secrets.get).problems:
            warn(indented("\n".join(["Before it can be launched:", *map(str, problems)])))

"""Loading the manifest's files, and reporting everything that is wrong with them at once."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from toolscore.common.files import read_text
from toolscore.common.redaction import is_secret, secrets_within
from toolscore.manifest.clients import dialects
from toolscore.manifest.clients.translation import WrittenServer
from toolscore.manifest.document import ConfigDocument, read_document
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.errors import KeyProblem, ManifestError, ManifestProblem
from toolscore.manifest.hooks_section import HOOKS_SERVER, as_hooks_entry, written_hooks
from toolscore.manifest.jsonc import SECTIONS
from toolscore.manifest.lockfile import ServerDefinitions, read_lock
from toolscore.manifest.placement import place_entry
from toolscore.manifest.resolver import resolve_entry
from toolscore.manifest.sandbox_section import read_sandbox, with_mounts, writable_folders
from toolscore.manifest.schema.builtins import BUILTINS_WITH_MODEL, RegistryOptions
from toolscore.manifest.schema.gateway import GatewaySettings
from toolscore.manifest.schema.sandbox import SandboxSettings
from toolscore.manifest.schema.server import ServerSettings, server_prefix
from toolscore.manifest.schema.server_schema import ServerSchema
from toolscore.manifest.schema.validation import likely_meant, validate
from toolscore.manifest.sources import DEFAULT_MANIFEST, SHIPPED_LOCK, Sources, server_name_for
from toolscore.manifest.trust import WritablePathTrust
from toolscore.manifest.variables import Variables, expand

_OUR_TOP_LEVEL = {"mcpServers", "sandbox", "hooks", "$schema", "//", *GatewaySettings.keys()}


@dataclass
class Manifest:
    """What the manifest's files say, merged into one: the servers, the settings, and any problems."""

    trust: WritablePathTrust
    servers: dict[str, ServerEntry] = field(default_factory=dict)
    settings: GatewaySettings = field(default_factory=GatewaySettings)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    project: Path | None = None  # the default workspace's folder, if it is the user's own
    problems: list[ManifestProblem] = field(default_factory=list)
    notes: list[ManifestProblem] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)  # a change to one of these calls for a reload
    secrets: set[str] = field(default_factory=set)  # the values to mask
    hooks: ServerEntry | None = None
    locked: dict[str, ServerDefinitions] = field(default_factory=dict)  # from the lock file, once that is read
    written: dict[tuple[str, str], Any] = field(
        default_factory=dict
    )  # each server and setting, variables not filled in

    @property
    def builtins(self) -> set[str]:
        """The names of the built-ins that are enabled."""
        enabled = (entry.settings for entry in self.servers.values() if not entry.settings.disabled)
        return {settings.builtin_name for settings in enabled if settings.builtin_name}

    def embedding_models(self, builtins: tuple[str, ...] = BUILTINS_WITH_MODEL) -> list[str | None]:
        """Each different `options.model` of those built-ins that are enabled. None stands for the default model."""
        enabled = (each.settings for each in self.servers.values() if not (each.settings.disabled or each.unresolved))
        return list(dict.fromkeys(each.tool_options.get("model") for each in enabled if each.builtin_name in builtins))

    @property
    def registry(self) -> RegistryOptions | None:
        """The options of the `registry` built-in, if it is named and enabled."""
        enabled = (each for each in self.servers.values() if not (each.settings.disabled or each.unresolved))
        for entry in enabled:
            if entry.settings.builtin_name == "registry":
                return RegistryOptions.model_validate(entry.settings.tool_options, by_name=True)
        return None

    def checked(self) -> "Manifest":
        """This manifest, or a `ManifestError` if it has problems."""
        if self.problems:
            raise ManifestError(*self.problems)
        return self

    def read_lock(self, path: Path | None) -> dict[str, ServerDefinitions]:
        return read_lock(path, self.trust.read_text) if path else {}

    def shipped_definitions(self) -> dict[str, ServerDefinitions]:
        """The built-ins' definitions come with the package, so that not even a first launch starts them to ask."""
        try:
            shipped = read_lock(SHIPPED_LOCK, read_text).values() if self.builtins else ()
        except ManifestError:  # it is a link, which a checkout on Windows may not have kept
            return {}
        by_fingerprint = {definitions.fingerprint: definitions for definitions in shipped}
        builtins = {name: entry.fingerprint for name, entry in self.servers.items() if entry.settings.builtin_name}
        return {name: by_fingerprint[each] for name, each in builtins.items() if each in by_fingerprint}


def load(
    sources: Sources,
    schema: ServerSchema,
    home: Path,
    read_secret: Callable[[str], str | None],
    *,
    lenient: bool = False,
) -> Manifest:
    """A server with an error is left out, and the error is listed in the manifest's `problems`.

    With `lenient`, a server that only lacks a variable or a secret is kept, and fails when it is started.
    """
    manifest = Manifest(WritablePathTrust(home), project=sources.flags.workspace_dir, files=set(sources.paths))

    def variables_at(folder: Path) -> Variables:
        return Variables(folder, os.environ, read_secret, manifest.trust.read_text)

    chosen: dict[str, tuple[ConfigDocument, WrittenServer]] = {}
    hooks: tuple[ConfigDocument, WrittenServer] | None = None
    for document in _documents(sources, manifest):
        if in_this_file := written_hooks(document):
            hooks = document, in_this_file
        _read_top_level(document, schema, manifest, variables_at(document.folder))
        problems: list[KeyProblem] = []
        for written in dialects.find_servers(document, schema, problems):
            if reason := _reason_to_skip(written, schema):
                manifest.notes.append(document.problem(written.key, reason))
            else:
                chosen[written.name] = document, written
                if not (sources.flags.builtins and document.name == str(DEFAULT_MANIFEST)):
                    manifest.written["server", written.name] = written.data
        manifest.problems += [document.problem(*each) for each in problems]
    if sources.flags.backend:
        manifest.sandbox = manifest.sandbox.model_copy(update={"backend": sources.flags.backend})
    manifest.trust.add_folders(writable_folders(manifest.project, manifest.sandbox))
    # Where a server may run depends on every server's writable mounts, so all are resolved before any is placed.
    resolved = []
    for document, written in chosen.values():
        variables = variables_at(written.project or dialects.project_folder(document.folder))
        resolved.append((document, written, *_resolve_server(written, schema, manifest.trust, variables)))
    with manifest.trust.remembering_paths():  # Most servers have the same PATH.
        for document, written, entry, problems in resolved:
            _add_server(document, written, entry, problems, manifest, lenient)
    if hooks:
        manifest.written["setting", "hooks"] = hooks[0].data["hooks"]
        _add_hooks(*hooks, schema, manifest, variables_at(hooks[0].folder))
    return manifest


def _documents(sources: Sources, manifest: Manifest) -> list[ConfigDocument]:
    documents = [read_document(DEFAULT_MANIFEST)] if sources.flags.builtins else []
    if sources.inline is not None:
        documents.append(ConfigDocument("manifest", Path.cwd(), json.loads(json.dumps(sources.inline, default=str))))
    for path in sources.manifests:
        try:
            documents.append(read_document(path, manifest.trust.read_text))
        except ManifestError as error:
            manifest.problems += error.problems
    names: dict[str, Path] = {}
    for path in sources.python_files:
        name = server_name_for(path)
        other = names.setdefault(name, path)
        if other != path:
            clash = f'This and {other} would both be the server "{name}". Rename one.'
            manifest.problems.append(ManifestProblem(str(path), None, (), clash))
        entry = {"python": str(path).replace("${", "$${")}
        documents.append(ConfigDocument(str(path), Path.cwd(), {"mcpServers": {name: entry}}, has_written_keys=False))
    return documents


def _read_top_level(document: ConfigDocument, schema: ServerSchema, manifest: Manifest, variables: Variables) -> None:
    """Read everything in the file other than its servers."""
    problems: list[KeyProblem] = []
    _check_top_level_keys(document, schema, manifest, problems)
    _read_sandbox_section(document, manifest, variables, problems)
    _read_gateway_settings(document, manifest, variables, problems)
    _note_written_settings(document, manifest)
    manifest.files |= variables.files
    manifest.secrets |= variables.secrets | manifest.settings.tasks.keys_in_use
    if manifest.settings.sign_in:
        manifest.secrets |= manifest.settings.sign_in.secrets
    manifest.problems += [document.problem(*each) for each in problems]


def _note_written_settings(document: ConfigDocument, manifest: Manifest) -> None:
    """Policies are left out, because they have no variables and `settings` has them merged."""
    for key in document.data.keys() & {"sandbox", *GatewaySettings.keys()} - {"agents"}:
        is_overriding = ("setting", key) in manifest.written
        manifest.written["setting", f"{key} in {document.name}" if is_overriding else key] = document.data[key]


def _check_top_level_keys(
    document: ConfigDocument, schema: ServerSchema, manifest: Manifest, problems: list[KeyProblem]
) -> None:
    keys = document.data.keys()
    if not keys & set(SECTIONS):
        if misspelt := dialects.misspelt_section(document, schema):
            problems.append(misspelt)
    elif not dialects.is_another_clients(document):  # another client's file may have any other keys
        for key in sorted(keys - _OUR_TOP_LEVEL - set(SECTIONS)):
            if meant := likely_meant(key, sorted(_OUR_TOP_LEVEL)):
                problems.append(((key,), f'Unknown key. Did you mean "{meant}"?'))
            else:
                manifest.notes.append(document.problem((key,), "Not used by ToolScore."))


def _read_sandbox_section(
    document: ConfigDocument, manifest: Manifest, variables: Variables, problems: list[KeyProblem]
) -> None:
    written = document.data.get("sandbox")
    if written is None:
        return
    if dialects.is_another_clients(document) and not dialects.holds_only_settings(document):
        if isinstance(written, dict):
            advice = "Not used: this is read as another client's file. Put ToolScore's sandbox in an mcp_servers.json."
            manifest.notes.append(document.problem(("sandbox",), advice))
        return
    with _checking_paths(("sandbox",), problems):
        manifest.sandbox = read_sandbox(written, manifest.sandbox, variables, manifest.trust, problems)
    env = manifest.sandbox.env
    manifest.secrets.update(value for name, value in env.items() if is_secret(name, value))
    manifest.secrets.update(secrets_within(list(env.values())))


def _read_gateway_settings(
    document: ConfigDocument, manifest: Manifest, variables: Variables, problems: list[KeyProblem]
) -> None:
    written = {key: document.data[key] for key in GatewaySettings.keys() if key in document.data}  # noqa: SIM118
    earlier = manifest.settings.model_dump(by_alias=True, exclude_unset=True)
    for key in written.keys() & {"jwt", "signIn", "tasks"}:
        written[key] = expand(written[key], (key,), variables, problems)
    for key in ("records", "approvals", "audit", "agents", "tasks"):  # a later file changes only what it names
        if isinstance(written.get(key), dict):
            written[key] = earlier.get(key, {}) | written[key]
    manifest.settings = validate(GatewaySettings, {**earlier, **written}, problems) or manifest.settings


@contextlib.contextmanager
def _checking_paths(key: tuple[str, ...], problems: list[KeyProblem]) -> Iterator[None]:
    """Even asking whether a path exists fails if it is too long, or inside a folder that is closed to us."""
    try:
        yield
    except OSError as error:
        problems.append((key, f"The path {str(error.filename)[:200]} cannot be used ({error.strerror}). Correct it."))


def _reason_to_skip(written: WrittenServer, schema: ServerSchema) -> str | None:
    if written.project and not Path.cwd().is_relative_to(written.project):
        return "Skipped: it belongs to another project. Launch from that folder, or use `toolscore import`."
    return dialects.reason_to_skip(written, schema)


def check_server(written: WrittenServer, schema: ServerSchema) -> tuple[ServerSettings | None, list[KeyProblem]]:
    problems = list(written.problems)
    if not written.name.strip():
        problems.append(((), "A server needs a name."))
    return schema.check(written.data, problems), problems


def _resolve_server(
    written: WrittenServer, schema: ServerSchema, trust: WritablePathTrust, variables: Variables
) -> tuple[ServerEntry | None, list[KeyProblem]]:
    settings, problems = check_server(written, schema)
    if not settings:
        return None, problems
    entry = ServerEntry(written.name, settings, variables.folder)
    if not settings.disabled:
        with _checking_paths((), problems):
            entry = with_mounts(resolve_entry(written.name, settings, variables, problems), variables, trust, problems)
        if entry.agent_secrets and settings.builtin_name:
            problems.append((("env",), "A built-in cannot use ${agentSecret:name}. Use ${secret:name}."))
        if not problems:
            trust.add_folders([Path(each.source) for each in entry.mounts if each.writable], for_one_server=True)
    return entry, problems


def _add_server(
    document: ConfigDocument,
    written: WrittenServer,
    entry: ServerEntry | None,
    problems: list[KeyProblem],
    manifest: Manifest,
    lenient: bool,
) -> None:
    if entry:
        if not entry.settings.disabled:
            with _checking_paths((), problems):
                entry = place_entry(entry, manifest.trust, written.notes)
            if entry.settings.sandbox and not entry.in_workspace:
                entry = replace(entry, sandbox_key=manifest.sandbox.restart_key())
            if not lenient:
                problems += entry.unresolved
            problems += _name_clashes(written.name, manifest)
        manifest.files |= entry.files
        manifest.secrets |= entry.redact.secrets
        if not problems:
            manifest.servers[written.name] = entry
    manifest.problems += [document.problem(written.full_key(key), text) for key, text in problems]
    manifest.notes += [document.problem(written.full_key(key), text) for key, text in written.notes]


def _add_hooks(
    document: ConfigDocument, written: WrittenServer, schema: ServerSchema, manifest: Manifest, variables: Variables
) -> None:
    entry, problems = _resolve_server(written, schema, manifest.trust, variables)
    if any(server_prefix(name) == HOOKS_SERVER for name in manifest.servers):
        problems.append(((), f'The hooks run as a server named "{HOOKS_SERVER}", so give your server another name.'))
    if entry:
        with _checking_paths((), problems):
            manifest.hooks = as_hooks_entry(place_entry(entry, manifest.trust, []), problems)
        problems += entry.unresolved
        if entry.agent_secrets:
            problems.append((("env",), "The hooks serve every agent, so they cannot use ${agentSecret:name}."))
        manifest.files |= entry.files
        manifest.secrets |= entry.redact.secrets
    manifest.problems += [document.problem(written.full_key(key), text) for key, text in problems]


def _name_clashes(name: str, manifest: Manifest) -> list[KeyProblem]:
    prefix = server_prefix(name)
    return [
        ((), f'This and the server "{other}" would both name their tools {prefix}_*. Rename one.')
        for other, entry in manifest.servers.items()
        if server_prefix(other) == prefix and not entry.settings.disabled
    ]

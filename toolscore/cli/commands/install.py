"""`toolscore install`."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from toolscore.cli.audit_entries import audited
from toolscore.cli.event_loop import in_event_loop
from toolscore.cli.manifest_files import default_manifest_text, edit_file, manifest_to_edit
from toolscore.cli.mounts import sandbox_keys
from toolscore.cli.options import Manifests, MountOptions, sources_of, warn_if_remote
from toolscore.cli.output import hide_server_notices, say, warn
from toolscore.cli.prompts import ask_secret
from toolscore.cli.values import parse_pairs
from toolscore.common import shell_words
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count, printable
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.app.runtime import Runtime
    from toolscore.manifest.entry import ServerEntry
    from toolscore.upstream.agent_servers.launch_options import LaunchOption

_REFERENCE_MARK = os.urandom(16).hex()  # stands for our own "${" until the registry's text has been escaped


@dataclass(frozen=True)
class _InstallRequest:
    """What the command line asks for."""

    name: str
    version: str | None
    label: str | None  # the name in the manifest
    package_type: str | None
    registry_url: str | None
    is_sandboxed: bool
    mounts: list[str]
    values: dict[str, str]


@in_event_loop
async def install(
    name: Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="This is the server's name in the registry.")],
    manifests: Manifests = None,
    label: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Give the server this name in the manifest.")
    ] = None,
    package_type: Annotated[
        Literal["npm", "pypi", "oci", "remote"] | None,
        typer.Option("--from", help="If the server is published in several forms, use this one."),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Give the server a setting or a secret. On a terminal, you are asked for any others that it requires.",
        ),
    ] = None,
    registry: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Use this registry instead of the manifest's or the official one."),
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Run the server in a sandbox.")] = False,
    mounts: MountOptions = None,
) -> None:
    """Install a server from the MCP registry. If it starts, it is added to the manifest at a pinned version."""
    from toolscore.app.command_gateway import open_command_runtime

    warn_if_remote()
    if registry and not re.match(r"https?://[^\s/]", registry):
        raise UsageError("--registry takes an address that starts with http:// or https://.")
    name = name.strip()
    version = ""
    if "@" in name[1:]:  # a leading @ is part of the name
        name, _, version = name.rpartition("@")
    request = _InstallRequest(
        name=name,
        version=version or None,
        label=label,
        package_type=package_type,
        registry_url=registry,
        is_sandboxed=sandbox,
        mounts=mounts or [],
        values=parse_pairs(values, "=", "NAME=VALUE"),
    )
    home = Home.locate()
    path = manifest_to_edit(manifests)
    hide_server_notices()
    async with open_command_runtime(sources_of(manifests if path.exists() else None, home), home) as runtime:
        await _Installer(request, path, runtime).install()


class _Installer:
    """Builds a server's entry and tries it. Neither the manifest nor the secrets change unless the server starts."""

    def __init__(self, request: _InstallRequest, manifest_path: Path, runtime: "Runtime") -> None:
        self._request = request
        self._path = manifest_path
        self._runtime = runtime
        self._new_secrets: dict[str, str] = {}

    async def install(self) -> None:
        from toolscore.manifest.clients.translation import map_text
        from toolscore.upstream.agent_servers.launch_options import choose_launch_option

        server = await self._fetch_from_registry()
        option = choose_launch_option(server, self._request.package_type)
        label = self._request.label or self._default_label(server["name"])
        if server["status"] == "deprecated":
            warn(f"Its publisher has marked {server['name']} as deprecated.")
        entry = map_text(option.entry(self._input_values(option, label)), _escape_for_manifest)
        entry |= sandbox_keys(self._request.is_sandboxed and option.package_type != "remote", self._request.mounts)
        self._add_to_manifest(label, entry, save=False)  # to find a clash before anything is downloaded
        title = f"{server['name']} {server.get('version')}"
        warn(f"Trying {title}, from {option.package_type} ...")
        outcome = await self._try_server(label, entry)
        for name, value in self._new_secrets.items():
            with audited(self._runtime.store.home, "secret.set", name):
                self._runtime.store.secrets.set(name, value)
        self._add_to_manifest(label, entry, save=True)
        if option.left_out:
            warn(f"Left out: {', '.join(option.left_out)}.")
        say(f'Added {title} to {self._path} as "{label}". {outcome}')

    async def _fetch_from_registry(self) -> dict[str, Any]:
        from toolscore.manifest.schema.builtins import RegistryOptions
        from toolscore.upstream.agent_servers.registry_client import McpRegistryClient

        options = self._runtime.manifest.registry or RegistryOptions()
        if self._request.registry_url:
            options = RegistryOptions(url=self._request.registry_url)
        return await McpRegistryClient(options).entry(self._request.name, self._request.version)

    def _default_label(self, name: str) -> str:
        from toolscore.upstream.agent_servers.launch_options import label_for

        label = label_for(name)
        existing = self._runtime.manifest.servers.get(label)
        return f"{label}2" if existing and existing.settings.builtin_name else label

    def _input_values(self, option: "LaunchOption", label: str) -> dict[str, str]:
        """What the entry has for each of the server's inputs. For a secret, that is a reference to the store."""
        stored_secrets = self._runtime.store.secrets.list()
        given = dict(self._request.values)
        values = {}
        missing = []
        for name, spec in option.inputs.items():
            secret = re.sub(r"[^\w./-]", "-", f"{label}/{name}").lstrip("./-")
            is_stored = spec.is_secret and secret in stored_secrets
            value = given.get(name)
            if spec.is_required and not (value or is_stored):
                if sys.stdin.isatty() and spec.is_secret:
                    value = ask_secret(name, spec.description, is_required=True)
                elif sys.stdin.isatty():
                    value = given[name] = typer.prompt(printable(spec.describe(name)), err=True)
                if not value:
                    or_store = f", or first run `toolscore secrets set {secret}`" if spec.is_secret else ""
                    missing.append(
                        f"It needs {spec.describe(name)}. Add `--set {shell_words.quote(name)}=VALUE`{or_store}."
                    )
            if spec.is_secret and value:
                self._new_secrets[secret] = value
            if spec.is_secret and (value or is_stored):
                values[name] = f"{_REFERENCE_MARK}secret:{secret}}}"
            elif value:
                values[name] = value
        invalid = [option.check_value(name, value) for name, value in given.items()]
        if errors := [*filter(None, invalid), *missing]:
            raise UsageError("\n".join(errors))
        return values

    def _add_to_manifest(self, label: str, entry: dict[str, Any], *, save: bool) -> None:
        from toolscore.manifest.editor import add_server
        from toolscore.upstream.kinds import SERVER_SCHEMA

        with edit_file(self._path, default_manifest_text()) as file:
            add_server(file, SERVER_SCHEMA, label, entry)
            if save:
                file.save()

    async def _try_server(self, label: str, entry: dict[str, Any]) -> str:
        """Returns a sentence on how it went. The settings that the server turned out to need are added to `entry`."""
        from toolscore.manifest.sources import LOCK_NAME, MANIFEST_NAME
        from toolscore.sandbox.path_warnings import path_warnings
        from toolscore.upstream.agent_servers.dry_run import DidNotStart
        from toolscore.upstream.kinds.url import UrlSettings
        from toolscore.upstream.launchers.process import server_folder

        resolved = self._resolve(label, entry)
        for warning in path_warnings(self._runtime.manifest, resolved):
            warn(f"{label}: {warning}")
        trust = self._runtime.manifest.trust
        trust.add_folders([Path(each.source) for each in resolved.mounts if each.writable], for_one_server=True)
        trust.save((MANIFEST_NAME, LOCK_NAME))  # before the server can write there
        folders = self._runtime.workspaces.folders
        folder = server_folder(resolved, folders)
        had_folder = folder.exists()
        try:
            definitions, needed_settings = await self._runtime.dry_runner.run(resolved)
        except DidNotStart as failure:
            has_key = isinstance(resolved.settings, UrlSettings) and resolved.settings.has_authorization_header
            if failure.needs_login and not has_key and not self._new_secrets:
                return f"It needs a login: `toolscore login {shell_words.quote(label)}`."
            if folder.exists() and not had_folder:
                folders.remove(folder)
            raise Failure(f"Nothing was installed: {self._request.name} {failure}") from None
        entry.update(needed_settings)
        return f"It has {count(len(definitions.tools), 'tool')}."

    def _resolve(self, label: str, entry: dict[str, Any]) -> "ServerEntry":
        """The entry as the gateway will read it from the manifest."""
        from toolscore.manifest.errors import KeyProblem
        from toolscore.manifest.placement import place_entry
        from toolscore.manifest.resolver import resolve_entry
        from toolscore.manifest.sandbox_section import with_mounts
        from toolscore.manifest.variables import Variables
        from toolscore.upstream.kinds import SERVER_SCHEMA

        def read_secret(name: str) -> str | None:
            return self._new_secrets.get(name) or self._runtime.store.secrets.get(name)

        trust = self._runtime.manifest.trust
        variables = Variables(self._path.parent, os.environ, read_secret, trust.read_text)
        problems: list[KeyProblem] = []
        resolved = resolve_entry(label, SERVER_SCHEMA.parse(entry), variables, problems)
        resolved = place_entry(with_mounts(resolved, variables, trust, problems), trust, [])
        problems += resolved.unresolved
        if problems:
            reasons = " ".join(f"{key[0]}: {text}" for key, text in problems)
            raise Failure(f"Nothing was installed. {reasons}")
        return resolved


def _escape_for_manifest(text: str) -> str:
    """Without this, a registry's entry could read the user's variables and secrets."""
    return text.replace("${", "$${").replace(_REFERENCE_MARK, "${")

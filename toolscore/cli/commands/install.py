"""`install`."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.file_edits import default_manifest_text, edit_file, manifest_to_edit
from toolscore.cli.options import Manifests, refuse_if_remote, sources_of
from toolscore.cli.output import hide_server_notices, say, warn
from toolscore.cli.prompts import ask_secret
from toolscore.cli.values import parse_pairs
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import count, printable
from toolscore.manifest.sources import Sources
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.app.runtime import Runtime
    from toolscore.upstream.agent_servers.launch_options import LaunchOption


_OUR_REFERENCE = os.urandom(16).hex()  # stands for "${" until all other text has been escaped


@dataclass
class _Order:
    name: str
    version: str | None
    label: str | None
    way: str | None
    registry: str | None
    is_sandboxed: bool
    given: dict[str, str]
    secrets: dict[str, str] = field(default_factory=dict)  # to store, once it has started


def install(
    name: Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="Its name in the server registry.")],
    manifests: Manifests = None,
    label: Annotated[str | None, typer.Option("--as", metavar="NAME", help="Its name in the manifest.")] = None,
    way: Annotated[
        Literal["npm", "pypi", "oci", "remote"] | None, typer.Option("--from", help="If it comes in several ways.")
    ] = None,
    given: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A setting or a secret. A terminal asks for required ones."),
    ] = None,
    registry: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of the manifest's, or the official one.")
    ] = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Run it in a sandbox.")] = False,
) -> None:
    """Add a server from the MCP registry to the manifest, at a pinned version, if it starts."""
    refuse_if_remote()
    if registry and not re.match(r"https?://[^\s/]", registry):
        raise UsageError("--registry takes an address that starts with http:// or https://.")
    name, _, version = name.strip().rpartition("@") if "@" in name.strip()[1:] else (name.strip(), "", "")
    path, home = manifest_to_edit(manifests), Home.locate()
    hide_server_notices()
    order = _Order(name, version or None, label, way, registry, sandbox, parse_pairs(given, "=", "NAME=VALUE"))
    run(_install(order, path, sources_of(manifests if path.exists() else None, home), home))


async def _install(order: _Order, path: Path, sources: Sources, home: Home) -> None:
    from toolscore.app.command_gateway import open_command_runtime
    from toolscore.manifest.clients.translation import map_text
    from toolscore.manifest.editor import add_server
    from toolscore.manifest.schema.builtins import RegistryOptions
    from toolscore.upstream.agent_servers.launch_options import choose_launch_option
    from toolscore.upstream.agent_servers.registry_client import McpRegistryClient
    from toolscore.upstream.kinds import SERVER_SCHEMA

    async with open_command_runtime(sources, home) as runtime:
        options = (
            RegistryOptions(url=order.registry) if order.registry else runtime.manifest.registry or RegistryOptions()
        )
        server = await McpRegistryClient(options).entry(order.name, order.version)
        recipe, label = choose_launch_option(server, order.way), order.label or _free_label(server["name"], runtime)
        if server["status"] == "deprecated":
            warn(f"Its publisher has marked {server['name']} as deprecated.")
        entry = map_text(recipe.entry(_values(order, recipe, label, runtime)), _for_manifest)
        entry |= {"sandbox": True} if order.is_sandboxed and recipe.package_type != "remote" else {}
        with edit_file(path, default_manifest_text()) as file:
            add_server(
                file, SERVER_SCHEMA, label, entry
            )  # not saved: this only finds a clash before anything is downloaded
        warn(f"Trying {server['name']} {server.get('version')}, from {recipe.package_type} ...")
        outcome = await _try(label, entry, order, path, runtime)
        for name, value in order.secrets.items():
            runtime.store.secrets.set(name, value)
        with edit_file(path, default_manifest_text()) as file:
            add_server(file, SERVER_SCHEMA, label, entry)
            file.save()
    if recipe.left_out:
        warn(f"Left out: {', '.join(recipe.left_out)}.")
    say(f'Added {server["name"]} {server.get("version")} to {path} as "{label}". {outcome}')


def _for_manifest(text: str) -> str:
    """Escaped, or a registry's entry could name the user's variables and secrets."""
    return text.replace("${", "$${").replace(_OUR_REFERENCE, "${")


def _free_label(name: str, runtime: "Runtime") -> str:
    from toolscore.upstream.agent_servers.launch_options import label_for

    usual, servers = label_for(name), runtime.manifest.servers
    is_builtin = usual in servers and servers[usual].settings.builtin_name
    return f"{usual}2" if is_builtin else usual


def _values(order: _Order, recipe: "LaunchOption", label: str, runtime: "Runtime") -> dict[str, str]:
    values, mistakes, stored = {}, [], runtime.store.secrets.list()
    for name, about in recipe.inputs.items():
        secret = re.sub(r"[^\w./-]", "-", f"{label}/{name}").lstrip("./-")
        value, is_stored = order.given.get(name), about.is_secret and secret in stored
        if not (value or is_stored) and about.is_required and sys.stdin.isatty():
            question = printable(about.describe(name))
            value = (
                ask_secret(name, about.description, is_required=True)
                if about.is_secret
                else typer.prompt(question, err=True)
            )
        if not (value or is_stored) and about.is_required:
            or_store = f", or first run `toolscore secrets set {secret}`" if about.is_secret else ""
            mistakes.append(f"It needs {about.describe(name)}. Add `--set {shlex.quote(name)}=VALUE`{or_store}.")
        if about.is_secret and (value or is_stored):
            order.secrets |= {secret: value} if value else {}
            values[name] = f"{_OUR_REFERENCE}secret:{secret}}}"
        elif value:
            values[name] = order.given[name] = value
    if mistakes := [*filter(None, (recipe.check_value(*each) for each in order.given.items())), *mistakes]:
        raise UsageError("\n".join(mistakes))
    return values


async def _try(label: str, entry: dict[str, Any], order: _Order, path: Path, runtime: "Runtime") -> str:
    """Says how it went. What it turned out to need is added to the entry."""
    from toolscore.manifest.errors import KeyProblem
    from toolscore.manifest.placement import place_entry
    from toolscore.manifest.resolver import resolve_entry
    from toolscore.manifest.variables import Variables
    from toolscore.upstream.agent_servers.dry_run import DidNotStart
    from toolscore.upstream.kinds import SERVER_SCHEMA
    from toolscore.upstream.kinds.url import UrlSettings
    from toolscore.upstream.launchers.process import server_folder

    exposure, storage = runtime.manifest.trust, runtime.workspaces.folders
    mistakes: list[KeyProblem] = []
    variables = Variables(
        path.parent,
        os.environ,
        lambda name: order.secrets.get(name) or runtime.store.secrets.get(name),
        exposure.read_text,
    )
    ready = place_entry(resolve_entry(label, SERVER_SCHEMA.parse(entry), variables, mistakes), exposure, [])
    if mistakes := [*mistakes, *ready.unresolved]:
        raise Failure(f"Nothing was installed. {' '.join(f'{key[0]}: {text}' for key, text in mistakes)}")
    had_folder = (folder := server_folder(ready, storage)).exists()
    try:
        offer, needed = await runtime.dry_runner.run(ready)
    except DidNotStart as failure:
        has_key = isinstance(ready.settings, UrlSettings) and ready.settings.has_authorization_header
        if failure.needs_login and not has_key and not order.secrets:
            return f"It needs a login: `toolscore login {shlex.quote(label)}`."
        if folder.exists() and not had_folder:
            storage.remove(folder)
        raise Failure(f"Nothing was installed: {order.name} {failure}") from None
    entry.update(needed)
    return f"It has {count(len(offer.tools), 'tool')}."

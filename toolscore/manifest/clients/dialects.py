"""Finding the servers in a file, whichever client it was written for."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from toolscore.common.text import nearest
from toolscore.manifest.clients.disabled_servers import disable_as_opencode_does, disabled_elsewhere
from toolscore.manifest.clients.translation import DialectHints, WrittenServer, translate
from toolscore.manifest.document import ConfigDocument
from toolscore.manifest.errors import KeyPath, KeyProblem
from toolscore.manifest.jsonc import SECTIONS
from toolscore.manifest.schema.server_schema import ServerSchema

_PROJECT_FOLDERS = (".vscode", ".cursor", ".roo", ".zed", ".gemini", ".codex", ".continue", ".opencode", ".devin")
_OTHER_CLIENTS_FILES = re.compile(
    r"(.*settings|\.claude|claude_desktop_config|\.?mcp|mcp_config)\.json|.*\.(toml|ya?ml)"
)
_GEMINI_KEYS = {"httpUrl", "includeTools", "excludeTools", "trust"}
_CLIENT_BY_SECTION = {
    "servers": "vscode",
    "context_servers": "zed",
    "mcp_servers": "codex",
    "projects": "claude-code",
}
_CLIENT_BY_PATH = {  # for the many clients whose section is "mcpServers"
    "claude_desktop_config.json": "claude-desktop",
    ".claude.json": "claude-code",
    ".mcp.json": "claude-code",
    ".cursor/mcp.json": "cursor",
    "mcp_config.json": "windsurf",
    "mcp_config.local.json": "windsurf",
    "cline_mcp_settings.json": "cline",
    "mcp_settings.json": "roo",
    ".roo/mcp.json": "roo",
    ".continue/mcpServers/*": "continue",
    "settings.json": "gemini",
}


def is_another_clients(document: ConfigDocument) -> bool:
    return "mcpServers" not in document.data or _is_named_like_another_clients(document)


def holds_only_settings(document: ConfigDocument) -> bool:
    """Whether the file is ours and has no servers, such as a second -c file that tightens the sandbox."""
    return not document.data.keys() & set(SECTIONS) and not _is_named_like_another_clients(document)


def _is_named_like_another_clients(document: ConfigDocument) -> bool:
    path = Path(document.name)
    return bool(_OTHER_CLIENTS_FILES.fullmatch(path.name) or _client_by_path(path))


@lru_cache(maxsize=32)
def _client_by_path(path: Path) -> str | None:
    return next((client for pattern, client in _CLIENT_BY_PATH.items() if path.match(pattern)), None)


def _client_of(document: ConfigDocument, server: WrittenServer, entries: list[WrittenServer]) -> str | None:
    """The client for which this entry was written, if its place or the file's keys show that."""
    path = Path(document.name)
    section = server.key[:-1]
    if section == ("mcp", "servers"):
        is_opencode = path.stem == "opencode" or server.data.get("type") in ("local", "remote")
        return "opencode" if is_opencode else "vscode"
    if section == ("mcp",):
        return "opencode"
    if section and isinstance(server.key[-1], int) and path.suffix in (".yaml", ".yml"):
        return "continue"
    by_section = _CLIENT_BY_SECTION.get(str(section[0])) if section else None
    by_keys = "gemini" if any(_GEMINI_KEYS & each.data.keys() for each in entries) else None
    return by_section or _client_by_path(path) or by_keys


def project_folder(folder: Path) -> Path:
    """Editors keep their file in a hidden folder, and start its servers in the project around it."""
    if folder.parts[-2:] == (".continue", "mcpServers"):
        folder = folder.parent
    return folder.parent if folder.name in _PROJECT_FOLDERS else folder


def find_servers(
    document: ConfigDocument, schema: ServerSchema, problems: list[KeyProblem], *, is_importing: bool = False
) -> list[WrittenServer]:
    """The file's servers, with their keys translated into ours."""
    found = []
    for key, section, project in _sections(document):
        if isinstance(section, list) and all(isinstance(each, dict) for each in section):
            found += [_server_in_list((*key, index), each) for index, each in enumerate(section)]
        elif isinstance(section, dict):
            names = [name for name in section if name != "//"]
            found += [WrittenServer(name, (*key, name), section[name], project) for name in names]
        elif section is not None:
            problems.append((key, 'Expected an object of servers, as in {"NAME": {"command": "..."}}.'))
    if is_importing and not found and not has_section(document):
        found = _servers_without_section(document)
    entries = [each for each in found if isinstance(each.data, dict)]
    clients = [_client_of(document, each, entries) for each in entries]
    for each, client in zip(entries, clients, strict=True):
        folder = each.project or project_folder(document.folder)
        translate(each, DialectHints(client, folder, is_another_clients(document), is_importing), schema.keys())
        if client == "opencode":
            disable_as_opencode_does(document, each)
    for project in {each.project for each in entries}:
        group = {each.name: each for each in entries if each.project == project}
        for name in disabled_elsewhere(document, project, set(group)):
            group[name].data["disabled"] = True
    return found


def has_section(document: ConfigDocument) -> bool:
    """Whether the file has a place for servers, even an empty one."""
    return any(_sections(document))


def _is_server(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(key), str | list) for key in ("command", "url"))


def _servers_without_section(document: ConfigDocument) -> list[WrittenServer]:
    """A Claude Code plugin may list its servers at the top of the file, and Continue takes a file that is one entry."""
    path = Path(document.name)
    client = _client_by_path(path)
    if client == "continue" and _is_server(document.data):
        return [WrittenServer(path.stem, (), document.data)]
    if path.name == ".mcp.json" and any(map(_is_server, document.data.values())):
        return [WrittenServer(name, (name,), each) for name, each in document.data.items() if isinstance(each, dict)]
    return []


def _server_in_list(key: KeyPath, entry: dict[str, Any]) -> WrittenServer:
    """Continue keeps its servers in a list, and each one's name inside its entry."""
    name = str(entry.get("name") or entry.get("uses") or "")
    return WrittenServer(name, key, {member: value for member, value in entry.items() if member != "name"})


def _sections(document: ConfigDocument) -> Iterator[tuple[KeyPath, Any, Path | None]]:
    """Each place in the file that holds servers: its key, its content, and the project that it is for."""
    for name in SECTIONS:
        section = document.data.get(name)
        if name == "mcp" and isinstance(section, dict):
            if "servers" in section:  # VS Code's settings.json, and opencode 2
                yield (name, "servers"), section["servers"], None
                yield (name,), {key: each for key, each in section.items() if _is_server(each)}, None
                continue
            is_only_entries = "mcpServers" not in document.data and all(
                isinstance(each, dict) for each in section.values()
            )
            if not (is_only_entries or any(map(_is_server, section.values()))):
                continue  # Gemini CLI keeps other settings under this name
        if name in document.data:
            yield (name,), section, None
    projects = document.data.get("projects")
    if not isinstance(projects, dict):
        return
    for folder, project in projects.items():
        if isinstance(project, dict) and project.get("mcpServers"):
            yield ("projects", folder, "mcpServers"), project["mcpServers"], Path(folder)


def misspelt_section(document: ConfigDocument, schema: ServerSchema) -> KeyProblem | None:
    """The likely reason why no servers were found in the file."""
    for key in document.data:
        if key not in SECTIONS and (meant := nearest(key, ["mcpServers"], cutoff=0.7)):
            return (key,), f'Unknown key. Did you mean "{meant}"?'
    objects = [document.data, *(value for value in document.data.values() if isinstance(value, dict))]
    if any(isinstance(each.get(kind), str) for each in objects for kind in schema.models):
        return (), 'Servers belong under "mcpServers", as in {"mcpServers": {"NAME": {"command": "..."}}}.'
    return None


def points_at_toolscore(name: str, data: Any) -> bool:
    """Whether a client uses this entry to reach ToolScore. Running it here would be a loop."""
    if not isinstance(data, dict):
        return False
    arguments = data.get("args")
    words = [str(data.get("url")), str(data.get("command"))]
    if isinstance(arguments, list):
        words += map(str, arguments)
    if any(re.match(r"https?://(localhost|127\.0\.0\.1|\[::1\]):8765/mcp\b", word) for word in words):
        return True
    if "url" in data:
        return name.lower() == "toolscore"
    return "launch" in words and any(Path(word.replace("\\", "/")).stem == "toolscore" for word in words)


def reason_to_skip(written: WrittenServer, schema: ServerSchema) -> str | None:
    if points_at_toolscore(written.name, written.data):
        return "Skipped: it points at ToolScore itself."
    # Zed, Codex, opencode and Continue have entries that only name or adjust a server defined somewhere else.
    key = written.key
    is_codex_switch = key[:1] == ("mcp_servers",) and written.original_keys.get("disabled") == "enabled"
    may_be_elsewhere = is_codex_switch or (key and (key[0] in ("context_servers", "mcp") or isinstance(key[-1], int)))
    if may_be_elsewhere and isinstance(written.data, dict) and not written.data.keys() & schema.models.keys():
        return "Skipped: it has no command or URL; that client gets it from somewhere else."
    return None

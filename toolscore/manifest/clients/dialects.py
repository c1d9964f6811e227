"""Finding the servers in a file, whichever client it was written for."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolscore.common.text import nearest
from toolscore.manifest.clients.disabled_servers import disabled_elsewhere
from toolscore.manifest.clients.translation import DialectHints, WrittenServer, translate
from toolscore.manifest.document import ConfigDocument
from toolscore.manifest.errors import KeyPath, KeyProblem
from toolscore.manifest.jsonc import SECTIONS
from toolscore.manifest.schema.server_schema import ServerSchema

_PROJECT_FOLDERS = (".vscode", ".cursor", ".roo", ".zed", ".gemini", ".codex", ".continue")
_OTHER_CLIENTS_FILES = re.compile(
    r"(.*settings|\.claude|claude_desktop_config|\.?mcp|mcp_config)\.json|.*\.(toml|ya?ml)"
)
_GEMINI_KEYS = {"httpUrl", "includeTools", "excludeTools", "trust"}


def is_another_clients(document: ConfigDocument) -> bool:
    return "mcpServers" not in document.data or _is_named_like_another_clients(document)


def holds_only_settings(document: ConfigDocument) -> bool:
    """Whether the file is ours and has no servers, such as a second -c file that tightens the sandbox."""
    return not document.data.keys() & set(SECTIONS) and not _is_named_like_another_clients(document)


def _is_named_like_another_clients(document: ConfigDocument) -> bool:
    return bool(_OTHER_CLIENTS_FILES.fullmatch(Path(document.name).name))


def project_folder(folder: Path) -> Path:
    """Editors keep their file in a hidden folder, and start its servers in the project around it."""
    if folder.parts[-2:] == (".continue", "mcpServers"):
        folder = folder.parent
    return folder.parent if folder.name in _PROJECT_FOLDERS else folder


def find_servers(document: ConfigDocument, schema: ServerSchema, problems: list[KeyProblem]) -> list[WrittenServer]:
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
    entries = [each for each in found if isinstance(each.data, dict)]
    file_name = Path(document.name).name
    is_foreign = is_another_clients(document)
    is_gemini = file_name == "settings.json" or any(_GEMINI_KEYS & each.data.keys() for each in entries)
    for each in entries:
        section = each.key[:-1]
        has_literal_values = file_name == "claude_desktop_config.json" or each.key[0] in (
            "context_servers",
            "mcp_servers",
        )
        hints = DialectHints(
            is_foreign=is_foreign,
            is_gemini=is_gemini and section == ("mcpServers",),
            is_opencode=section == ("mcp",),
            has_variables=not has_literal_values,
        )
        translate(each, hints, schema.keys())
    for project in {each.project for each in entries}:
        group = {each.name: each for each in entries if each.project == project}
        for name in disabled_elsewhere(document, project, set(group)):
            group[name].data["disabled"] = True
    return found


def _server_in_list(key: KeyPath, entry: dict[str, Any]) -> WrittenServer:
    """Continue keeps its servers in a list, and each one's name inside its entry."""
    name = str(entry.get("name") or entry.get("uses") or "")
    return WrittenServer(name, key, {member: value for member, value in entry.items() if member != "name"})


def _sections(document: ConfigDocument) -> Iterator[tuple[KeyPath, Any, Path | None]]:
    """Each place in the file that holds servers: its key, its content, and the project that it is for."""
    for name in SECTIONS:
        section = document.data.get(name)
        if name == "mcp" and isinstance(section, dict):
            if "servers" in section:  # VS Code's settings.json
                yield (name, "servers"), section["servers"], None
                continue
            if "mcpServers" in document.data or not all(isinstance(each, dict) for each in section.values()):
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
    # Zed, opencode and Continue have entries that only name or adjust a server defined somewhere else.
    may_be_elsewhere = written.key[0] in ("context_servers", "mcp") or isinstance(written.key[-1], int)
    if may_be_elsewhere and isinstance(written.data, dict) and not written.data.keys() & schema.models.keys():
        return "Skipped: it has no command or URL; that client gets it from somewhere else."
    return None

"""Servers that a client has switched off somewhere other than in their own entries."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from toolscore.manifest.clients.known import client_named
from toolscore.manifest.document import ConfigDocument, read_document
from toolscore.manifest.errors import ManifestError


def _at(data: Any, *key: str) -> Any:
    for part in key:
        data = data.get(part) if isinstance(data, dict) else None
    return data


def _names(*lists: Any) -> set[str]:
    return {str(name) for each in lists if isinstance(each, list) for name in each}


def disabled_elsewhere(document: ConfigDocument, project: Path | None, names: set[str]) -> set[str]:
    data = document.data
    if project:  # Claude Code
        return names & _names(_at(data, "projects", str(project), "disabledMcpServers"))
    if Path(document.name).name == ".mcp.json":
        return names & _refused_in_claude_code(document.folder)
    allowed = _at(data, "mcp", "allowed") or data.get("allowMCPServers")  # Gemini CLI
    excluded = _names(_at(data, "mcp", "excluded"), data.get("excludeMCPServers"))
    return (names & excluded) | (names - _names(allowed) if allowed else set())


def _refused_in_claude_code(project: Path) -> set[str]:
    places: list[tuple[Path, tuple[str, ...]]] = [
        (client_named("claude-code").user_files[0], ("projects", str(project))),
        *((project / ".claude" / name, ()) for name in ("settings.json", "settings.local.json")),
    ]
    refused: set[str] = set()
    for path, key in places:
        with suppress(ManifestError):
            settings = _at(read_document(path).data, *key)
            refused |= _names(_at(settings, "disabledMcpjsonServers"), _at(settings, "disabledMcpServers"))
    return refused

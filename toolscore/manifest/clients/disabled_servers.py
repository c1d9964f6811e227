"""Servers that a client has switched off somewhere other than in their own entries."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from toolscore.manifest.clients.known import client_named
from toolscore.manifest.document import ConfigDocument, read_document
from toolscore.manifest.errors import ManifestError


def _value_at(data: Any, *key: str) -> Any:
    for part in key:
        data = data.get(part) if isinstance(data, dict) else None
    return data


def _names(*lists: Any) -> set[str]:
    return {str(name) for each in lists if isinstance(each, list) for name in each}


def disabled_elsewhere(document: ConfigDocument, project: Path | None, names: set[str]) -> set[str]:
    """Those of these servers that the client's other settings switch off."""
    data = document.data
    if project:  # Claude Code
        return names & _names(_value_at(data, "projects", str(project), "disabledMcpServers"))
    if Path(document.name).name == ".mcp.json":
        return names & _disabled_in_claude_code(document.folder)
    allowed = _value_at(data, "mcp", "allowed") or data.get("allowMCPServers")  # Gemini CLI
    excluded = _names(_value_at(data, "mcp", "excluded"), data.get("excludeMCPServers"))
    if allowed:
        excluded |= names - _names(allowed)
    return names & excluded


def _disabled_in_claude_code(project: Path) -> set[str]:
    places: list[tuple[Path, tuple[str, ...]]] = [
        (client_named("claude-code").user_files[0], ("projects", str(project))),
        *((project / ".claude" / name, ()) for name in ("settings.json", "settings.local.json")),
    ]
    disabled: set[str] = set()
    for path, key in places:
        with suppress(ManifestError):
            settings = _value_at(read_document(path).data, *key)
            disabled |= _names(_value_at(settings, "disabledMcpjsonServers"), _value_at(settings, "disabledMcpServers"))
    return disabled

"""The MCP clients that ToolScore knows: where each keeps its servers, and how it wants an entry written."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolscore.common.errors import UsageError
from toolscore.common.text import did_you_mean

ClientEntry = dict[str, Any]


@dataclass(frozen=True)
class ClientApp:
    """One MCP client, such as Cursor, and the places of its configuration files."""

    name: str
    title: str
    user_files: tuple[Path, ...]  # ToolScore's entry goes in the first
    project_patterns: tuple[str, ...] = ()
    section: str = "mcpServers"
    is_writable: bool = False  # `toolscore connect` can edit its file, and need not only print a snippet
    format_entry: Callable[[ClientEntry], ClientEntry] = dict

    def files(self) -> list[Path]:
        """Its configuration files that exist: the user's first, and then those of the current folder."""
        here = [path for pattern in self.project_patterns for path in sorted(Path.cwd().glob(pattern))]
        return [path for path in dict.fromkeys([*self.user_files, *here]) if path.is_file()]

    def snippet(self, entry: ClientEntry) -> str:
        """The text that a person pastes into its file to connect it to ToolScore."""
        formatted = self.format_entry(entry)
        suffix = self.user_files[0].suffix
        if suffix == ".toml":
            lines = [f"{key} = {_as_toml(value)}" for key, value in formatted.items()]
            return "\n".join([f"[{self.section}.toolscore]", *lines])
        if suffix == ".yaml":  # JSON values are YAML too
            lines = [f"    {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in formatted.items()]
            return "\n".join([f"{self.section}:", "  - name: toolscore", *lines])
        return json.dumps({self.section: {"toolscore": formatted}}, indent=2)


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_as_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _with_type(entry: ClientEntry) -> ClientEntry:
    return {"type": "stdio", **entry}


def _for_opencode(entry: ClientEntry) -> ClientEntry:
    return {"type": "local", "command": [entry["command"], *entry["args"]], "environment": entry["env"]}


def known_clients() -> list[ClientApp]:
    home = Path.home()
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    by_platform = {
        "darwin": home / "Library/Application Support",
        "win32": Path(os.environ.get("APPDATA") or home / "AppData/Roaming"),
    }
    apps = by_platform.get(sys.platform, xdg)
    code = apps / "Code/User"
    zed = apps / "Zed" if sys.platform == "win32" else xdg / "zed"
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json"
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml"
    cline = code / "globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"
    roo = code / "globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json"
    opencode = (xdg / "opencode/opencode.json", xdg / "opencode/opencode.jsonc")
    vscode = (code / "mcp.json", code / "settings.json")
    return [
        ClientApp("claude-desktop", "Claude Desktop", (apps / "Claude/claude_desktop_config.json",), is_writable=True),
        ClientApp("claude-code", "Claude Code", (claude,), (".mcp.json",), is_writable=True, format_entry=_with_type),
        ClientApp("cursor", "Cursor", (home / ".cursor/mcp.json",), (".cursor/mcp.json",), is_writable=True),
        ClientApp(
            "vscode",
            "VS Code",
            vscode,
            (".vscode/mcp.json",),
            section="servers",
            is_writable=True,
            format_entry=_with_type,
        ),
        ClientApp("windsurf", "Windsurf", (home / ".codeium/windsurf/mcp_config.json",)),
        ClientApp("cline", "Cline", (cline,)),
        ClientApp("roo", "Roo Code", (roo,), (".roo/mcp.json",)),
        ClientApp("zed", "Zed", (zed / "settings.json",), (".zed/settings.json",), section="context_servers"),
        ClientApp("gemini", "Gemini CLI", (home / ".gemini/settings.json",), (".gemini/settings.json",)),
        ClientApp("codex", "Codex", (codex,), (".codex/config.toml",), section="mcp_servers"),
        ClientApp(
            "opencode",
            "opencode",
            opencode,
            ("opencode.json", "opencode.jsonc"),
            section="mcp",
            format_entry=_for_opencode,
        ),
        ClientApp("continue", "Continue", (home / ".continue/config.yaml",), (".continue/mcpServers/*.y*ml",)),
    ]


def client_named(name: str) -> ClientApp:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    clients = known_clients()
    for client in clients:
        if letters(name) in (letters(client.name), letters(client.title)):
            return client
    names = [client.name for client in clients]
    raise UsageError(f'Unknown client "{name}".{did_you_mean(name, names)} Known: {", ".join(names)}.')

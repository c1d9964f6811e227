"""Other clients' ways of writing a server, turned into ours.

Nothing is dropped in silence: each key that is not carried over leaves a note.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolscore.kit.text import nearest
from toolscore.manifest.checking import Complaint, likely_meant
from toolscore.manifest.document import Document
from toolscore.manifest.errors import KeyPath
from toolscore.manifest.settings import OAuthSettings, ServerSettings

SECTIONS = ("mcpServers", "servers", "context_servers", "mcp_servers", "mcp")

_RENAMED = {
    "serverUrl": "url",
    "httpUrl": "url",
    "environment": "env",
    "http_headers": "headers",
    "tool_timeout_sec": "timeout",
    "startup_timeout_sec": "startTimeout",
    "includeTools": "onlyTools",
    "enabled_tools": "onlyTools",
    "transportType": "type",
    "transport": "type",
}
_MILLISECONDS = {"startup_timeout_ms": "startTimeout", "connectionTimeout": "startTimeout"}
_TYPES = {"streamablehttp": "http", "local": "stdio", "remote": None}
_PERMISSIONS = ("alwaysAllow", "autoApprove", "trust")
_PASSED_OVER = ("description", "source", "settings", "gallery", "version", "dev", "watchPaths", "required")
_GEMINI_KEYS = {"httpUrl", "includeTools", "excludeTools", "trust"}
# Ignoring one of these would run a server with less protection than its entry asks for.
_UNSUPPORTED = ("builtin", "image", "openapi", "baseUrl", "sandbox", "maxResultChars")


@dataclass
class Written:
    """One server as a file has it, in our spelling."""

    name: str
    key: KeyPath
    data: Any
    project: Path | None = None  # the Claude Code project that it belongs to
    spelled: dict[str, str] = field(default_factory=dict)  # our keys, with the file's own for each
    notes: list[Complaint] = field(default_factory=list)
    mistakes: list[Complaint] = field(default_factory=list)

    def place(self, key: KeyPath) -> KeyPath:
        return (*self.key, *(self.spelled.get(str(part), part) for part in key[:1]), *key[1:])


def find_servers(document: Document, mistakes: list[Complaint]) -> list[Written]:
    found = []
    for key, section, project in _sections(document):
        if isinstance(section, list) and all(isinstance(each, dict) and "name" in each for each in section):
            for index, each in enumerate(section):
                rest = {name: value for name, value in each.items() if name != "name"}
                found.append(Written(str(each["name"]), (*key, index), rest))
        elif isinstance(section, dict):
            found += [Written(name, (*key, name), each, project) for name, each in section.items() if name != "//"]
        elif section is not None:
            mistakes.append((key, 'Expected an object of servers, as in {"NAME": {"command": "..."}}.'))
    is_gemini = document.folder.name == ".gemini" or any(
        isinstance(each.data, dict) and _GEMINI_KEYS & each.data.keys() for each in found
    )
    for each in found:
        if isinstance(each.data, dict):
            _Translation(each, is_gemini, is_opencode=each.key[:-1] == ("mcp",)).run()
    return found


def _sections(document: Document) -> Iterator[tuple[KeyPath, Any, Path | None]]:
    for name in SECTIONS:
        section = document.data.get(name)
        if name == "mcp" and isinstance(section, dict):
            if "servers" in section:  # VS Code's settings.json
                yield (name, "servers"), section["servers"], None
                continue
            if "mcpServers" in document.data:  # Gemini CLI keeps other settings under this name
                continue
        if name in document.data:
            yield (name,), section, None
    projects = document.data.get("projects")
    for folder, project in projects.items() if isinstance(projects, dict) else ():
        if isinstance(project, dict) and project.get("mcpServers"):
            yield ("projects", folder, "mcpServers"), project["mcpServers"], Path(folder)


def misspelt_section(document: Document) -> Complaint | None:
    for key in document.data:
        if key not in SECTIONS and (meant := nearest(key, ["mcpServers"], cutoff=0.7)):
            return (key,), f'Unknown key. Did you mean "{meant}"?'
    if document.data.keys() & {"command", "url", "python"} or any(
        isinstance(value, dict) and value.keys() & {"command", "url", "python"} for value in document.data.values()
    ):
        return (), 'Servers belong under "mcpServers", as in {"mcpServers": {"NAME": {"command": "..."}}}.'
    return None


class _Translation:
    def __init__(self, written: Written, is_gemini: bool, *, is_opencode: bool) -> None:
        self._written = written
        self._theirs: dict[str, Any] = {key: value for key, value in written.data.items() if value is not None}
        self._ours: dict[str, Any] = {}
        self._is_gemini = is_gemini
        self._is_opencode = is_opencode

    def run(self) -> None:
        self._flatten()
        for key, value in self._theirs.items():
            self._carry_over(key, value)
        if "httpUrl" in self._theirs:
            self._ours["type"] = "http"
        self._written.data = map_text(self._ours, self._respell_variables)

    def _flatten(self) -> None:
        theirs, command = self._theirs, self._theirs.get("command")
        if isinstance(command, dict) and "path" in command:
            nested = {key: value for key, value in command.items() if value is not None}
            theirs.update(nested, command=nested["path"])
            del theirs["path"]
        elif isinstance(command, list) and command and "args" not in theirs:
            theirs.update(command=command[0], args=command[1:])
        if isinstance(options := theirs.get("requestOptions"), dict):
            del theirs["requestOptions"]
            for key, value in options.items():
                theirs["headers" if key == "headers" else f"requestOptions.{key}"] = value

    def _carry_over(self, key: str, value: Any) -> None:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if key == "timeout" and is_number and (self._is_gemini or self._is_opencode):
            self._set("timeout", key, value / 1000)
        elif key in _MILLISECONDS and is_number:
            self._set(_MILLISECONDS[key], key, value / 1000)
        elif key == "enabled" and isinstance(value, bool):
            self._set("disabled", key, not value)
        elif _RENAMED.get(key, key) == "type" and isinstance(value, str):
            if kind := _TYPES.get(re.sub("[-_]", "", value.lower()), value.lower()):
                self._set("type", key, kind)
        elif key == "oauth":
            self._carry_oauth(value)
        elif key == "tools" and value == ["*"]:
            return
        elif added := _additions(key, value):
            self._set(added[0], key, added[1])
        elif key in _RENAMED or key in ServerSettings.keys():  # noqa: SIM118
            self._set(_RENAMED.get(key, key), key, value)
        else:
            self._leave_out(key, value)

    def _carry_oauth(self, value: Any) -> None:
        if not isinstance(value, dict):
            return
        known = OAuthSettings.keys()
        if isinstance(value.get("scope"), str):
            value = {**value, "scopes": value["scope"].split()}
        self._set("oauth", "oauth", {key: each for key, each in value.items() if key in known})
        dropped = [key for key in value if key not in (*known, "scope", "enabled")]
        self._written.notes += [(("oauth", key), "Not used by ToolScore.") for key in dropped]

    def _set(self, ours: str, theirs: str, value: Any) -> None:
        earlier = self._ours.get(ours)
        self._ours[ours] = {**earlier, **value} if isinstance(earlier, dict) and isinstance(value, dict) else value
        if theirs in self._written.data:
            self._written.spelled.setdefault(ours, theirs)

    def _leave_out(self, key: str, value: Any) -> None:
        if key in _UNSUPPORTED and value is not False:
            self._written.mistakes.append(((key,), "This version of ToolScore does not support this key."))
        elif key in _PERMISSIONS:
            self._written.notes.append(((key,), "Not carried over: another client's approvals grant nothing here."))
        elif key not in _PASSED_OVER and (meant := likely_meant(key, ServerSettings.keys())):
            self._written.mistakes.append(((key,), f'Unknown key. Did you mean "{meant}"?'))
        elif key not in ("//", "comment", "_comment", "$comment"):
            self._written.notes.append(((key,), "Not used by ToolScore."))

    def _respell_variables(self, text: str) -> str:
        text = re.sub(r"\$\{\{\s*(?:secrets|inputs)\.([\w.-]+)\s*\}\}", r"${secret:\1}", text)
        text = re.sub(r"(?<!\$)\$\{input:", "${secret:", text)
        if self._is_opencode:
            text = re.sub(r"(?<!\$)\{((?:env|file):[^{}]+)\}", r"${\1}", text)
        if self._is_gemini:
            text = re.sub(r"(?<!\$)\$([A-Za-z_]\w*)", r"${\1}", text)
        return text


def _additions(key: str, value: Any) -> tuple[str, dict[str, Any]] | None:
    """Keys that add members to one of our objects."""
    names = value if isinstance(value, list) and all(isinstance(each, str) for each in value) else None
    if key in ("disabledTools", "excludeTools", "disabled_tools") and names is not None:
        return "tools", {name: {"disabled": True} for name in names}
    if key == "env_vars" and names is not None:
        return "env", {name: f"${{{name}:-}}" for name in names}
    if key == "bearer_token_env_var" and isinstance(value, str):
        return "headers", {"Authorization": f"Bearer ${{{value}}}"}
    if key == "env_http_headers" and isinstance(value, dict):
        return "headers", {header: f"${{{name}}}" for header, name in value.items()}
    return None


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def points_at_toolscore(name: str, data: Any) -> bool:
    """An entry by which a client reaches this gateway. Running it here would be a loop."""
    if not isinstance(data, dict):
        return False
    if isinstance(url := data.get("url"), str):
        is_local = re.match(r"https?://(localhost|127\.0\.0\.1|\[::1\]):8765/mcp\b", url)
        return name.lower() == "toolscore" or bool(is_local)
    arguments = data.get("args")
    words = [str(each) for each in (data.get("command"), *(arguments if isinstance(arguments, list) else ()))]
    return "launch" in words and any(Path(word.replace("\\", "/")).stem == "toolscore" for word in words)


def reason_not_runnable(written: Written) -> str | None:
    """Zed and opencode have entries that only adjust a server defined somewhere else."""
    is_foreign = written.key[0] in ("context_servers", "mcp") and isinstance(written.data, dict)
    if is_foreign and not written.mistakes and not written.data.keys() & {"command", "url"}:
        return "Skipped: it has no command or URL; an extension of that client provides it."
    return None


def project_folder(folder: Path) -> Path:
    """Editors keep their file in a hidden folder, and start its servers in the project around it."""
    return folder.parent if folder.name in (".vscode", ".cursor", ".roo", ".zed", ".gemini", ".codex") else folder

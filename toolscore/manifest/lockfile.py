"""`mcp_tools.json`: what each server offers, so that listing it starts nothing."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from toolscore.common.comparison import difference
from toolscore.common.encodings import SavedText
from toolscore.manifest.errors import ManifestError, ManifestProblem, NotAccepted
from toolscore.protocol.messages import JsonObject

FORMAT_VERSION = 1


class ServerDefinitions(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True):
    """Resources are not here: they are a server's data, so they are always asked for."""

    fingerprint: str
    server_info: JsonObject = {}
    instructions: str | None = None
    capabilities: dict[str, JsonObject] = {}
    tools: list[JsonObject] = []
    prompts: list[JsonObject] = []
    resource_templates: list[JsonObject] = []


def read_lock(path: Path, read_text: Callable[[Path, str], SavedText]) -> dict[str, ServerDefinitions]:
    def mistake(reason: str, line: int | None = None) -> ManifestError:
        return ManifestError(ManifestProblem(str(path), line, (), reason))

    repair = "Restore it, or run `toolscore sync`, which accepts whatever the servers offer now."
    try:
        data: Any = json.loads(read_text(path, "utf-8").text)
        if data["version"] > FORMAT_VERSION:
            raise mistake("A newer ToolScore wrote this file. Upgrade, or run `toolscore sync` to replace it.")
        return msgspec.convert(data["servers"], dict[str, ServerDefinitions])
    except NotAccepted as error:
        raise mistake(str(error)) from None
    except FileNotFoundError:
        return {}
    except json.JSONDecodeError as error:
        raise mistake(f"Invalid JSON: {error.msg}. {repair}", error.lineno) from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise mistake(f"This is not a lock file ({error}). {repair}") from None


def render_lock(definitions_by_name: Mapping[str, ServerDefinitions]) -> str:
    servers = {name: msgspec.to_builtins(definitions_by_name[name]) for name in sorted(definitions_by_name)}
    return json.dumps({"version": FORMAT_VERSION, "servers": servers}, indent=2, ensure_ascii=False) + "\n"


def differences(old: Mapping[str, ServerDefinitions], new: Mapping[str, ServerDefinitions]) -> list[str]:
    lines = [f"{name}: server removed" for name in old if name not in new]
    for name, definitions in new.items():
        if name not in old:
            lines.append(f"{name}: server added")
        elif definitions != old[name]:
            before, after = ({tool["name"]: tool for tool in each.tools} for each in (old[name], definitions))
            changes = [
                *(
                    f"tool {tool} added" + _indented_difference(None, after[tool])
                    for tool in after
                    if tool not in before
                ),
                *(f"tool {tool} removed" for tool in before if tool not in after),
                *(
                    f"tool {tool} changed" + _indented_difference(before[tool], after[tool])
                    for tool in after
                    if before.get(tool, after[tool]) != after[tool]
                ),
            ]
            other = "its entry or source changed" if definitions.fingerprint != old[name].fingerprint else "changed"
            lines += [f"{name}: {change}" for change in changes or [other]]
    return lines


def _indented_difference(before: JsonObject | None, after: JsonObject) -> str:
    return "".join(f"\n    {line}" for line in difference(before, after, max_lines=None))

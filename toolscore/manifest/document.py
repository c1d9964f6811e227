"""A configuration file as it was read: its data, and the line of each key."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolscore.common.encodings import SavedText
from toolscore.common.files import read_text
from toolscore.manifest import jsonc
from toolscore.manifest.errors import KeyPath, ManifestError, ManifestProblem, NotAccepted


@dataclass(frozen=True)
class ConfigDocument:
    """The parsed content of one JSON, TOML or YAML file, which can say where each of its keys is."""

    name: str
    folder: Path  # where relative paths start
    data: dict[str, Any]
    line_of: Callable[[KeyPath], int | None] = lambda _: None
    has_written_keys: bool = True  # False for one made up from a command's arguments, whose keys nobody wrote

    def problem(self, key: KeyPath, text: str) -> ManifestProblem:
        return ManifestProblem(self.name, self.line_of(key), key if self.has_written_keys else (), text)


def read_document(
    path: Path, read_text: Callable[[Path], SavedText] = read_text, *, may_be_empty: bool = False
) -> ConfigDocument:
    def error_at(text: str, line: int | None = None) -> ManifestError:
        return ManifestError(ManifestProblem(str(path), line, (), text))

    try:
        text = read_text(path).text
    except NotAccepted as error:
        raise error_at(str(error)) from None
    except FileNotFoundError:
        raise error_at("There is no such file. Check the path, or create it with `toolscore init`.") from None
    except OSError as error:
        raise error_at(f"Cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise error_at(f"Is not valid {error.encoding} text. Save it as UTF-8.") from None
    read = {".toml": _read_toml, ".yaml": _read_yaml, ".yml": _read_yaml}.get(path.suffix.lower(), _read_json)
    try:
        data, line_of = read(text)
    except jsonc.SyntaxProblem as error:
        raise error_at(str(error), error.line) from None
    if data is None and may_be_empty:
        data = {}
    if data is None:
        raise error_at('The file is empty. The least that it needs is {"mcpServers": {}}.', 1)
    if not isinstance(data, dict):
        raise error_at('Expected an object, as in {"mcpServers": {"NAME": {"command": "..."}}}.', 1)
    return ConfigDocument(str(path), path.parent, data, line_of)


_Parsed = tuple[Any, Callable[[KeyPath], int | None]]  # the data, and a function that finds a key's line


def _read_json(text: str) -> _Parsed:
    root = jsonc.parse(text)

    def line_of(key: KeyPath) -> int | None:
        node = root
        for part in key:
            if node is None or part not in node.children:
                break
            node = node.children[part]
        return jsonc.line_of(text, node.key_start or node.start) if node else None

    return root and root.value, line_of


def _search_for_line(text: str) -> Callable[[KeyPath], int | None]:
    """Finds a key's line where the parser keeps no positions, by searching for each part after the one before."""

    def line_of(key: KeyPath) -> int | None:
        offset = None
        for part in key:
            word = re.compile(rf"^[^#\n]*?(?<![\w-])({re.escape(str(part))})(?![\w-])", re.MULTILINE)
            if isinstance(part, str) and (match := word.search(text, text.rfind("\n", 0, offset or 0) + 1)):
                offset = match.start(1)
        return None if offset is None else jsonc.line_of(text, offset)

    return line_of


def _as_json(data: Any) -> Any:
    return json.loads(json.dumps(data, default=str, skipkeys=True))


def _read_toml(text: str) -> _Parsed:
    import tomllib  # here, to keep it out of the launch

    try:
        return _as_json(tomllib.loads(text)), _search_for_line(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        offset = sum(map(len, text.splitlines(keepends=True)[: int(line[1]) - 1])) if line else len(text)
        raise jsonc.SyntaxProblem(text, offset, f"Invalid TOML: {error}.") from None


def _read_yaml(text: str) -> _Parsed:
    import yaml

    try:
        return _as_json(yaml.safe_load(text)), _search_for_line(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", error)
        raise jsonc.SyntaxProblem(text, mark.index if mark else 0, f"Invalid YAML: {reason}.") from None

"""Changing one member of a JSON file, and no other byte of it."""

import json
import re
from pathlib import Path
from typing import Any

from toolscore.common.encodings import SavedText
from toolscore.common.errors import UsageError
from toolscore.common.files import read_text, write_atomically
from toolscore.manifest import jsonc
from toolscore.manifest.errors import KeyPath, ManifestError, ManifestProblem, NotAccepted
from toolscore.manifest.trust import WritablePathTrust

_REST_OF_LINE = re.compile(r"[ \t]*(?:(?://|#)[^\r\n]*)?(?=[\r\n])")
_MAX_LINE_LENGTH = 100


class JsonFile:
    """A JSON file that can be edited in place, keeping its comments, layout and encoding."""

    def __init__(self, path: Path, if_missing: str = "{}\n", trust: WritablePathTrust | None = None) -> None:
        if path.suffix.lower() in (".toml", ".yaml", ".yml", ".py"):
            raise UsageError(f"Only JSON files can be edited, and {path} is not one. Edit it by hand.")
        self.path = path
        self._write = trust.write if trust else write_atomically
        try:
            self._saved = (trust.read_text if trust else read_text)(path)
        except FileNotFoundError:
            self._saved = SavedText(if_missing)
        except NotAccepted as error:
            raise UsageError(f"{path}: {error}") from None
        except UnicodeDecodeError as error:
            raise UsageError(f"{path} is not valid {error.encoding} text. Save it as UTF-8.") from None
        self.text = self._saved.text
        self._newline = "\r\n" if "\r\n" in self.text else "\n"
        indented = re.search(r'^([ \t]+)"', self.text, re.MULTILINE)
        self._indent_step = indented[1] if indented else "  "

    @property
    def data(self) -> dict[str, Any]:
        value: dict[str, Any] = self._root().value
        return value

    def set(self, key: tuple[str, ...], value: Any) -> None:
        """Set the member at this key, creating the objects that lead to it."""
        node = self._root()
        for depth, part in enumerate(key):
            remaining = key[depth + 1 :]
            if part not in node.children:
                self._insert(node, part, _nested(remaining, value))
                return
            node = node.children[part]
            if not remaining or node.value is None:
                self._splice(node.start, node.end, self._render(_nested(remaining, value), self._indent_at(node.start)))
                return
            if not isinstance(node.value, dict):
                line = jsonc.line_of(self.text, node.start)
                raise ManifestError(ManifestProblem(str(self.path), line, key[: depth + 1], "Expected an object."))

    def remove(self, key: KeyPath) -> None:
        parent = self._root()
        for part in key[:-1]:
            parent = parent.children[part]
        node = parent.children[key[-1]]
        siblings = list(parent.children.values())
        start = len(self.text[: node.key_start].rstrip(" \t"))
        if node.comma is not None:
            self._splice(node.comma, node.comma + 1, "")
        line_end = re.compile(r"[ \t]*\r?\n").match(self.text, node.end)
        alone_on_its_lines = line_end and self.text[start - 1] == "\n"
        self._splice(start, line_end.end() if line_end and alone_on_its_lines else node.end, "")
        if node.comma is None and len(siblings) > 1 and (comma := siblings[-2].comma) is not None:
            self._splice(comma, comma + 1, "")

    def save(self, *, backup: bool = False, private: bool = False) -> Path | None:
        """Returns the path of the backup, if one was made."""
        kept = None
        if self.path.exists():
            if self.text == self._saved.text:
                return None
            kept = back_up(self.path) if backup else None
        self._write(self.path, self._saved.encode(self.text), private=private)
        return kept

    def _root(self) -> jsonc.Node:
        try:
            root = jsonc.parse(self.text)
        except jsonc.SyntaxProblem as error:
            raise ManifestError(ManifestProblem(str(self.path), error.line, (), str(error))) from None
        if root is None:
            self.text += (self._newline if self.text.strip() else "") + "{}" + self._newline
            return self._root()
        if not isinstance(root.value, dict):
            raise ManifestError(ManifestProblem(str(self.path), 1, (), "Expected an object."))
        return root

    def _insert(self, parent: jsonc.Node, name: str, value: Any) -> None:
        last = next(reversed(parent.children.values()), None)
        outer = self._indent_at(parent.start)
        indent = outer + self._indent_step
        if last and "\n" in self.text[parent.start : last.key_start]:
            indent = self._indent_at(last.key_start or last.start)
        if last is None:
            after = parent.start + 1
        elif last.comma is None:
            after = last.end
        else:
            after = last.comma + 1
        rest = _REST_OF_LINE.match(self.text, after)
        member = f"{self._newline}{indent}{self._dump(name)}: {self._render(value, indent)}"
        trailing = "," if last and last.comma is not None else ""
        at = rest.end() if rest else after
        self._splice(at, at, member + trailing + ("" if rest else self._newline + outer))
        if last and last.comma is None:
            self._splice(last.end, last.end, ",")

    def _render(self, value: Any, indent: str) -> str:
        flat = self._dump(value)
        if not isinstance(value, dict) or not value:
            return flat
        nested = any(isinstance(each, dict) for each in value.values())
        if not nested and len(indent) + len(flat) < _MAX_LINE_LENGTH - 20:
            return flat
        inner = indent + self._indent_step
        members = (f"{inner}{self._dump(name)}: {self._render(each, inner)}" for name, each in value.items())
        return f"{{{self._newline}{(',' + self._newline).join(members)}{self._newline}{indent}}}"

    def _dump(self, value: Any) -> str:
        # A legacy code page was only guessed at, so nothing new is written in it.
        return json.dumps(value, ensure_ascii=not self._saved.encoding.startswith("utf"))

    def _indent_at(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _nested(key: tuple[str, ...], value: Any) -> Any:
    for part in reversed(key):
        value = {part: value}
    return value


def back_up(path: Path) -> Path:
    """Copy the file beside itself, never over an earlier copy."""
    copy = path.with_name(f"{path.name}.bak")
    number = 1
    while copy.exists():
        number += 1
        copy = path.with_name(f"{path.name}.{number}.bak")
    write_atomically(copy, path.read_bytes(), private=True)
    return copy

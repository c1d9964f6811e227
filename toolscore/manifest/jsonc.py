"""JSON with comments and trailing commas, parsed so that every value knows its position.

Errors cite these positions and edits splice at them. The JSON5 libraries do not keep them.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

# The top-level keys under which one client or another keeps its servers.
SECTIONS = ("mcpServers", "servers", "context_servers", "mcp_servers", "mcp")

_SKIPPED = re.compile(r"(?:[\s\ufeff\u200b\x1a]+|(?://|#)[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\\r\n]|\\.)*"')
_LITERAL = re.compile(r"(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null)(?![\w.])")
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_MAX_DEPTH = 64
_BACKSLASH = "In a Windows path, write each backslash twice (C:\\\\Users), or use forward slashes."


class SyntaxProblem(Exception):
    """A configuration file cannot be parsed. The text says how to correct it."""

    def __init__(self, text: str, offset: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line_of(text, offset)


@dataclass
class Node:
    """One JSON value, with its offsets in the text."""

    value: Any
    start: int
    end: int
    key_start: int | None = None  # where its key begins, if it is a member of an object
    comma: int | None = None  # where the comma after it stands
    children: dict[str | int, "Node"] = field(default_factory=dict)


def line_of(text: str, offset: int) -> int:
    return len(_LINE_BREAK.findall(text, 0, offset)) + 1


def parse(text: str) -> Node | None:
    """The root value, or None if the text has nothing but space and comments."""
    parser = _Parser(text)
    if not parser.peek():
        return None
    root = parser.value(0)
    if parser.peek():
        hint = " Wrap the whole text in { and }." if parser.peek() == ":" else " Is there one } too many?"
        raise parser.problem("There is more text after the end of the JSON." + hint)
    return root


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.offset = 0
        self._is_about_servers = False

    def problem(self, reason: str, offset: int | None = None) -> SyntaxProblem:
        return SyntaxProblem(self.text, self.offset if offset is None else offset, reason)

    def peek(self) -> str:
        skipped = _SKIPPED.match(self.text, self.offset)
        self.offset = skipped.end() if skipped else self.offset
        if self.text.startswith("/*", self.offset):
            raise self.problem("This comment never ends. Close it with */.")
        return self.text[self.offset : self.offset + 1]

    def value(self, depth: int) -> Node:
        first = self.peek()
        start = self.offset
        if depth > _MAX_DEPTH:
            raise self.problem(f"This nests deeper than {_MAX_DEPTH} levels.")
        if first in ("{", "["):
            return self._container("}" if first == "{" else "]", depth)
        if first == '"':
            return Node(self._string(), start, self.offset)
        if (literal := _LITERAL.match(self.text, start)) and len(literal[0]) < 1000:
            self.offset = literal.end()
            return Node(json.loads(literal[0]), start, self.offset)
        raise self._unexpected("a value")

    def _container(self, closer: str, depth: int) -> Node:
        node = Node(None, self.offset, self.offset)
        self.offset += 1
        last: Node | None = None
        while (next_character := self.peek()) != closer:
            if not next_character:
                opened = line_of(self.text, node.start)
                raise self.problem(f"The file ends too soon. Add the {closer} that closes line {opened}.")
            if next_character in "}]":
                raise self.problem(f"Expected {closer} here, not {next_character}.")
            if last and last.comma is None:
                following = line_of(self.text, self.offset)
                raise self.problem(f"A comma is missing after this value, before line {following}.", last.end)
            key_start = self.offset
            key = self._key(node, depth) if closer == "}" else len(node.children)
            last = node.children[key] = self.value(depth + 1)
            last.key_start = key_start
            if self.peek() == ",":
                last.comma = self.offset
                self.offset += 1
        node.end = self.offset = self.offset + 1
        values = {key: child.value for key, child in node.children.items()}
        node.value = values if closer == "}" else list(values.values())
        return node

    def _key(self, parent: Node, depth: int) -> str:
        start = self.offset
        if self.peek() != '"':
            raise self._unexpected("a key")
        key = self._string()
        if depth == 0:
            self._is_about_servers = key in SECTIONS
        if key in parent.children and (key == "//" or not self._is_about_servers):
            del parent.children[key]  # editors' settings repeat keys, and the last one counts
        elif key in parent.children:
            first = line_of(self.text, parent.children[key].start)
            raise self.problem(f'"{key}" is given twice, first on line {first}. Remove or rename one.', start)
        if self.peek() != ":":
            raise self.problem(f'A colon is missing after "{key}".', start)
        self.offset += 1
        return key

    def _string(self) -> str:
        match = _STRING.match(self.text, self.offset)
        if not match:
            rest = _LINE_BREAK.split(self.text[self.offset :], maxsplit=1)[0]
            hint = _BACKSLASH if '\\"' in rest else 'Close it with " on the same line.'
            raise self.problem(f"This string never ends. {hint}")
        try:
            text: str = json.loads(match[0], strict=False)
        except ValueError:
            raise self.problem(f"This string has an invalid escape. {_BACKSLASH}") from None
        self.offset = match.end()
        return text.encode(errors="replace").decode()  # JavaScript programs save half an emoji

    def _unexpected(self, wanted: str) -> SyntaxProblem:
        found = re.match(r"\w+|.|$", self.text[self.offset : self.offset + 40], re.DOTALL)
        word = found[0] if found else ""
        if not word:
            return self.problem(f"The file ends where {wanted} should be.")
        if word in ("True", "False", "None"):
            hint = f"Write {word.lower().replace('none', 'null')}."
        elif word in "'\u2018\u2019\u201c\u201d\u201e":
            hint = 'Use straight double quotes (").'
        elif word == "`":
            hint = "Remove the ``` lines that came with the pasted example."
        elif word in ("NaN", "Infinity", "undefined"):
            hint = "JSON has no such value: write a number, or leave the key out."
        elif word == ",":
            hint = "Remove the extra comma."
        else:
            hint = "Put text in double quotes."
        return self.problem(f"Expected {wanted}, found {word}. {hint}")

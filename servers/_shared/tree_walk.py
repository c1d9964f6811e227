"""Walking a folder tree as git would see it, within a deadline."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from toolscore.common.encodings import decode_text
from toolscore.common.paths import PathRefused, open_regular
from toolscore.common.workspace import OWN_FOLDER

if TYPE_CHECKING:
    import regex  # It is slow to import, and reading or editing a file does not need it.

DEADLINE_SECONDS = 10.0
_ALWAYS_IGNORED = [".git/", "node_modules/", "__pycache__/", ".venv/", f"{OWN_FOLDER}/"]
_IGNORE_FILES = (".gitignore", ".ignore")


class SearchDeadline:
    """A time limit for a search. Every match goes through it, since one pattern can run for years."""

    def __init__(self, seconds: float = DEADLINE_SECONDS) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def search(self, pattern: "regex.Pattern[str]", text: str) -> "regex.Match[str] | None":
        return pattern.search(text, timeout=self.left(), concurrent=len(text) > 1000 or None)


class WalkItem(NamedTuple):
    """A file or a folder that a walk has reached."""

    entry: os.DirEntry[str]
    relative: str  # to where the walk began
    depth: int
    is_folder: bool
    is_ignored: bool


class _IgnoreRule(NamedTuple):
    base: str
    pattern: "regex.Pattern[str]"
    ignores: bool


class TreeWalk:
    """Walks the tree under `start`, and marks what the ignore files in and above it exclude."""

    def __init__(self, root: Path, start: Path, deadline: SearchDeadline, *, ignoring: bool = True) -> None:
        self.ignored: list[str] = []
        self._start = start
        self._deadline = deadline
        self._ignoring = ignoring
        self._rules: list[_IgnoreRule] = []
        if ignoring:
            self._rules = _compile(root, _ALWAYS_IGNORED)
            for folder in reversed(start.parents):
                if folder.is_relative_to(root):
                    self._rules += _read_rules(folder)
        if self._is_ignored(str(start), True, self._rules):  # Naming an ignored folder asks for its content.
            self._rules = _compile(start, _ALWAYS_IGNORED)

    def items(self, depth: int = 1000) -> Iterator[WalkItem]:
        """Yield entries by name, each folder before its content. Links are not followed."""
        stack = [self._entries(self._start, self._rules)]
        while stack:
            if (found := next(stack[-1], None)) is None:
                stack.pop()
                continue
            self._deadline.left()
            entry, rules = found
            is_folder = entry.is_dir(follow_symlinks=False)
            is_ignored = self._is_ignored(entry.path, is_folder, rules)
            relative = entry.path[len(str(self._start)) + 1 :].replace(os.sep, "/")
            if is_ignored:
                self.ignored.append(relative)
            yield WalkItem(entry, relative, len(stack), is_folder, is_ignored)
            if is_folder and not is_ignored and len(stack) < depth:
                stack.append(self._entries(Path(entry.path), rules))

    def _entries(self, folder: Path, rules: list[_IgnoreRule]) -> Iterator[tuple[os.DirEntry[str], list[_IgnoreRule]]]:
        entries: list[os.DirEntry[str]] = []
        with contextlib.suppress(OSError), os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        if self._ignoring and any(entry.name in _IGNORE_FILES for entry in entries):
            rules = rules + _read_rules(folder)
        return ((entry, rules) for entry in entries)

    def _is_ignored(self, path: str, is_folder: bool, rules: list[_IgnoreRule]) -> bool:
        path = path.replace(os.sep, "/")
        if is_folder:
            path += "/"
        for base, pattern, ignores in reversed(rules):
            relative = path[len(base) + 1 :]
            # A match that stops short is about a folder on the way, and that has been decided already.
            match = self._deadline.search(pattern, relative) if relative else None
            if match and (not match.groupdict().get("ps_d") or match.end() == len(relative)):
                return ignores
        return False


def _read_rules(folder: Path) -> list[_IgnoreRule]:
    lines: list[str] = []
    for path in (folder / name for name in _IGNORE_FILES):
        with contextlib.suppress(OSError, ValueError, PathRefused), open_regular(path) as file:
            if not path.is_symlink():
                lines += decode_text(file.read(2**20), errors="replace").text.splitlines()
    return _compile(folder, lines)


def _compile(folder: Path, lines: list[str]) -> list[_IgnoreRule]:
    import regex
    from pathspec import GitIgnoreSpec

    rules = []
    for line in lines:
        with contextlib.suppress(ValueError, regex.error):  # git passes over a bad line too
            for each in GitIgnoreSpec.from_lines([line], backend="simple").patterns:
                if each.include is not None and each.regex:
                    rules.append(_IgnoreRule(str(folder), regex.compile(each.regex.pattern), each.include))
    return rules

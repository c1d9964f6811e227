"""The results of `list` and `glob`."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from toolscore.common.text import count, file_size

from .._shared.errors import CallerError
from .._shared.tree_walk import SearchDeadline, TreeWalk, WalkItem
from .paging import Result

NAMES_SHOWN = 5


def some_of(names: list[str], noun: str) -> str:
    return f"{count(len(names), noun)}: {', '.join(names[:NAMES_SHOWN])}{', ...' if len(names) > NAMES_SHOWN else ''}"


def ignored_note(walk: TreeWalk | None) -> list[str]:
    if not (walk and walk.ignored):
        return []
    return [f"[Passed over {some_of(walk.ignored, 'ignored path')}. Set ignored to include them]"]


def tree(walk: TreeWalk, depth: int, name_of: Callable[[WalkItem], str]) -> Iterator[Result]:
    for item in walk.items(depth):
        with contextlib.suppress(FileNotFoundError):
            if item.is_folder:
                detail = "/ (ignored)" if item.is_ignored else "/"
            elif item.entry.is_symlink():
                detail = f" -> {Path(item.entry.path).readlink()}"
            else:
                detail = f" ({file_size(item.entry.stat().st_size) if item.entry.is_file() else 'special'})"
            name = name_of(item)
            yield Result(f"{'  ' * (item.depth - 1)}{item.entry.name}{detail}", name, len(name))


class Glob:
    """A pattern for file names. It remembers the names that it missed only because of their case."""

    def __init__(self, pattern: str, deadline: SearchDeadline) -> None:
        import regex
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE | glob.FORCEUNIX
        try:
            translated, _ = glob.translate(unicodedata.normalize("NFC", pattern).removeprefix("./"), flags=flags)
            self._exact = regex.compile("|".join(translated))
            self._any_case = regex.compile("|".join(translated), regex.IGNORECASE)
        except Exception as error:  # too many braces, for one
            raise CallerError(f"The glob cannot be used ({error}). Write it as in src/**/*.{{py,md}}.") from None
        self._deadline = deadline
        self._other_case: list[str] = []
        self.has_matched = False

    def fits(self, item: WalkItem) -> bool:
        name = unicodedata.normalize("NFC", item.relative) + ("/" if item.is_folder else "")
        if self._deadline.search(self._exact, name):
            self.has_matched = True
            return True
        if self._deadline.search(self._any_case, name):
            self._other_case.append(name)
        return False

    def notes(self) -> list[str]:
        if not self._other_case:
            return []
        return [f"[A glob heeds upper and lower case, so it passed over {some_of(self._other_case, 'path')}]"]

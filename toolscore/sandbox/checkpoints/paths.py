"""The paths in a checkpoint, as people and models read and write them."""

import posixpath
import unicodedata
from collections.abc import Iterable, Iterator

from toolscore.common.errors import UsageError
from toolscore.common.text import shorten, visible
from toolscore.sandbox.trees import TOP, parent_path

MAX_PATHS_NAMED = 10


def readable(path: str) -> str:
    """The path as valid text. A byte that is not UTF-8 is written as in `caf\\xe9`."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def on_one_line(path: str) -> str:
    return shorten(visible(readable(path)).replace("\n", "\\n"), 300)


def some_of(names: list[str]) -> str:
    """The first few names, and how many more there are."""
    text = ", ".join(names[:MAX_PATHS_NAMED])
    return f"{text} and {len(names) - MAX_PATHS_NAMED:,} more" if len(names) > MAX_PATHS_NAMED else text


def folders_above(path: str) -> Iterator[str]:
    """The nearest comes first, and the workspace's own folder is left out."""
    while (path := parent_path(path)) != TOP:
        yield path


def git_folder_of(path: str) -> str | None:
    """The `.git` folder that this path is, or lies in."""
    before, found, _ = f"/{path}/".partition("/.git/")
    return f"{before}/.git"[1:] if found else None


class PathFilter:
    """Matches the path that a caller named, and everything in it. With no path, it matches all."""

    def __init__(self, written: str | None, roots: Iterable[str] = ()) -> None:
        """`roots` are the absolute paths at which the caller may know the workspace."""
        path = posixpath.normpath(written or TOP)
        for root in roots:
            if f"{path}/".startswith(f"{root}/"):
                path = path[len(root) + 1 :] or TOP
        if path.startswith("/") or path.partition("/")[0] == "..":
            raise UsageError(f"Checkpoints cover only the workspace's own files, and {on_one_line(path)} is not one.")
        self.path = path
        self.is_everything = path == TOP
        self._prefix = f"{_comparable(path)}/"

    def matches(self, path: str) -> bool:
        return self.is_everything or f"{_comparable(path)}/".startswith(self._prefix)


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", readable(path)).replace("\n", "\\n")

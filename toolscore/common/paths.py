"""Where a path really leads, when somebody else may have planted links on the way."""

import os
import shutil
import stat
import subprocess
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

_MAX_LINKS = 40
_FOLDS_CASE = sys.platform in ("darwin", "win32")


class PathRefused(Exception):
    """The message is for whoever named the path."""


def is_within(path: Path, folder: Path) -> bool:
    if _FOLDS_CASE:
        path, folder = Path(str(path).casefold()), Path(str(folder).casefold())
    return path.is_relative_to(folder)


def entries_traversed(path: Path) -> Iterator[Path]:
    """Every entry that opening this absolute path looks up, links included."""
    current, pending, links = Path(path.anchor), list(reversed(path.parts[1:])), 0
    while pending and links <= _MAX_LINKS:
        if (part := pending.pop()) == "..":
            current = current.parent
            continue
        yield (step := current / part)
        if os.path.islink(step):  # noqa: PTH114 (Path's own test raises on a name that is too long)
            target, links = step.readlink(), links + 1
            current = Path(target.anchor) if target.anchor else current
            pending += reversed(target.parts[bool(target.anchor) :])
        else:
            current = step


def confine(roots: Sequence[Path], given: str, *, follow: bool = True) -> Path:
    """The real path of `given`, which starts at the first root and must stay within one of them.

    Without `follow`, a link in the last place is the path itself, as it is to a move or a delete.
    """
    if "\0" in given:
        raise PathRefused("A path cannot hold a NUL character.")
    path = _as_spelled_on_disk(roots[0] / given)
    is_plain = follow or path.name in ("", "..") or path in roots
    real = Path(os.path.realpath(path)) if is_plain else Path(os.path.realpath(path.parent), path.name)
    if not any(real.is_relative_to(root) for root in roots):
        raise PathRefused(f"{given} leads outside the workspace. Use a path inside it, such as notes/plan.md.")
    return real


def _as_spelled_on_disk(path: Path) -> Path:
    """A name made on a Mac has its accents as characters of their own, and nobody types it that way."""
    if str(path).isascii() or os.path.lexists(path):
        return path
    parent, wanted = _as_spelled_on_disk(path.parent), unicodedata.normalize("NFC", path.name)
    try:
        names = [each.name for each in parent.iterdir()]
    except OSError:
        names = []
    return parent / next((name for name in names if unicodedata.normalize("NFC", name) == wanted), path.name)


def open_regular(path: Path) -> BinaryIO:
    """Opening a pipe or a device could hang for good."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise PathRefused(f"{path.name} is a pipe, a socket or a device. Only regular files can be read.")
    return file


def remove_tree(folder: Path) -> None:
    """Follows no link, and is not stopped by a folder without permissions or by any depth."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if sys.platform != "win32" and not folder.is_symlink():
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, folder], env={"PATH": os.defpath}, capture_output=True, check=False)
        if os.path.lexists(folder):
            raise

"""Resolving and opening paths safely, where somebody else may have planted links."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

DRAFT_PREFIX = ".toolscore-draft-"  # of a file that is being written. Checkpoints skip these, and delete stale ones
_MAX_LINKS = 40
_RETRY_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.3, 0.5, 1.0)
_FOLDS_CASE = sys.platform in ("darwin", "win32")


class PathRefused(Exception):
    """A path may not be used. The message is written for whoever named it."""


def is_within(path: Path, folder: Path) -> bool:
    if _FOLDS_CASE:
        path, folder = Path(str(path).casefold()), Path(str(folder).casefold())
    return path.anchor == folder.anchor and path.parts[: len(folder.parts)] == folder.parts  # is_relative_to is slow


def entries_traversed(path: Path) -> Iterator[Path]:
    """Every directory entry that opening this absolute path looks up, links included."""
    current = Path(path.anchor)
    pending = list(reversed(path.parts[1:]))
    links = 0
    while pending and links <= _MAX_LINKS:
        if (part := pending.pop()) == "..":
            current = current.parent
            continue
        step = current / part
        yield step
        if os.path.islink(step):  # noqa: PTH114 (Path's own test raises on a name that is too long)
            links += 1
            target = step.readlink()
            parts = target.parts
            if target.anchor:
                current = Path(target.anchor)
                parts = parts[1:]
            pending += reversed(parts)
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
    """Match names whose accents are stored as separate characters, as macOS stores them and nobody types them."""
    if str(path).isascii() or os.path.lexists(path):
        return path
    parent = _as_spelled_on_disk(path.parent)
    wanted = unicodedata.normalize("NFC", path.name)
    try:
        names = [each.name for each in parent.iterdir()]
    except OSError:
        names = []
    return parent / next((name for name in names if unicodedata.normalize("NFC", name) == wanted), path.name)


def open_regular(path: Path) -> BinaryIO:
    """Open a regular file for reading. Anything else is refused, since a pipe or a device could hang forever."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise PathRefused(f"{path.name} is a pipe, a socket or a device. Only regular files can be read.")
    return file


def retry_while_open(change: Callable[[], object]) -> None:
    """Windows refuses to replace or delete a file that any process has open, as a virus scanner does for a moment."""
    if sys.platform == "win32":
        for delay in _RETRY_DELAYS:
            with contextlib.suppress(PermissionError):
                change()
                return
            time.sleep(delay)
    change()


def remove_tree(folder: Path) -> None:
    """Delete a folder, however deep it is and whatever its permissions are. Links are not followed."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        if sys.platform == "win32":
            with contextlib.suppress(FileNotFoundError):
                retry_while_open(lambda: shutil.rmtree(folder, onerror=_remove_read_only))
        elif not folder.is_symlink():
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, folder], env={"PATH": os.defpath}, capture_output=True, check=False)
        if os.path.lexists(folder):
            raise


def _remove_read_only(
    remove: Callable[[str], object], path: str, failure: tuple[object, BaseException, object]
) -> None:
    """Windows does not delete a file that is marked read-only, as git's objects are."""
    if remove not in (os.unlink, os.rmdir) or Path(path).is_symlink():
        raise failure[1]
    Path(path).chmod(stat.S_IWRITE)
    remove(path)

"""Workspaces on disk: `workspaces/AGENT/NAME/{files,home}` in the home.

Gateways may share a home, so each holds a shared lock on the folders that it has in use. What can be
locked exclusively is nobody's, and may be renamed or removed.
"""

import contextlib
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from toolscore.common.paths import remove_tree
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.store.home import Home

_SCRATCH = "run-"


def _folder_name(name: str) -> str:
    """Distinct even where a disk takes "Bob" and "bob" for one name."""
    return re.sub(r"[^a-z0-9_.-]|^\.|\.$", lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), name)


def _lock(folder: Path, *, alone: bool) -> int | None:
    """A descriptor, to be closed; -1 where folders cannot be locked. None if another gateway has it."""
    if sys.platform == "win32":
        return -1
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _unlock(descriptor: int | None) -> None:
    if descriptor is not None and descriptor >= 0:
        os.close(descriptor)


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[bool]:
    descriptor = _lock(folder, alone=True)
    try:
        yield descriptor is not None
    finally:
        _unlock(descriptor)


@dataclass
class LockedFolder:
    """One sandbox's use of a folder. Its methods block."""

    folder: Path
    project: Path | None
    scratch_name: str
    lock: int | None
    is_temporary: bool = False

    @property
    def folders(self) -> SandboxFolders:
        files = self.project or self.folder / "files"
        return SandboxFolders(files, self.folder / "home", self.folder / self.scratch_name, self.project is not None)

    def become(self, folder: Path) -> bool:
        """Take the place of a workspace that has nothing in it yet. The sandbox's mounts follow."""
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.folder = self.folder.rename(folder)  # refused unless that is missing or empty
        except OSError:
            return False
        self.is_temporary = False
        return True

    def end(self) -> None:
        with contextlib.suppress(OSError):  # the next use clears it away
            remove_tree(self.folder if self.is_temporary else self.folders.scratch)
        _unlock(self.lock)
        self.lock = None


class WorkspaceFolders:
    def __init__(self, home: Home) -> None:
        self._home = home

    def folder(self, owner: str) -> Path:
        return self._root.joinpath(*map(_folder_name, owner.rsplit("/", 1)))

    def project_folder(self, project: Path) -> Path:
        """For the packages and history of a workspace whose files are the user's own."""
        return self._root / ".projects" / hashlib.sha256(os.fsencode(project)).hexdigest()[:16]

    def server_folder(self, manifest: str, server: str) -> Path:
        return self._root / ".servers" / f"{manifest}-{_folder_name(server)[:100]}"

    def addition_folder(self, addition: str) -> Path:
        return self._root / ".added" / addition

    def additions(self) -> list[str]:
        """The ids of those that have a folder."""
        return [each.name for each in self._root.glob(".added/*")]

    def owners(self) -> list[str]:
        folders = (each for each in self._root.glob("[!.]*/[!.]*") if each.is_dir())
        return sorted(f"{unquote(each.parent.name)}/{unquote(each.name)}" for each in folders)

    def create(self, owner: str) -> bool:
        (folder := self.folder(owner)).parent.mkdir(0o700, exist_ok=True)
        try:
            folder.mkdir(0o700)
        except FileExistsError:
            return False
        return True

    def occupy(self, folder: Path | None, project: Path | None = None) -> LockedFolder:
        """With no folder, a temporary one."""
        if is_temporary := folder is None:
            with self._passing_folder() as folder:
                lock = _lock(folder, alone=False)
        else:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with _alone_in(folder) as alone:
                for leftover in folder.glob(f"{_SCRATCH}*") if alone else ():
                    remove_tree(leftover)
            lock = _lock(folder, alone=False)
        tenancy = LockedFolder(folder, project, _SCRATCH + os.urandom(4).hex(), lock, is_temporary)
        for each in (tenancy.folders.files, tenancy.folders.home, tenancy.folders.scratch / "tmp"):
            each.mkdir(parents=True, exist_ok=True)
        return tenancy

    def remove(self, folder: Path) -> bool:
        """False if another gateway is using it."""
        with _alone_in(folder) as alone:
            if alone:
                with self._passing_folder() as doomed:  # gone at once, even if deleting is cut short
                    folder.replace(doomed) if sys.platform != "win32" else folder.rename(doomed / "workspace")
                remove_tree(doomed)
            return alone

    def sweep(self) -> None:
        """Clear away what gateways that were killed have left."""
        with self._passing_folder() as marker:
            for folder in marker.parent.iterdir():
                with contextlib.suppress(OSError), _alone_in(folder) as alone:
                    if alone and sys.platform != "win32":
                        remove_tree(folder)

    @property
    def _root(self) -> Path:
        return self._home.folder("workspaces").resolve()

    @contextlib.contextmanager
    def _passing_folder(self) -> Iterator[Path]:
        from filelock import FileLock

        with FileLock(self._home.folder("locks") / "workspaces"):  # or a sweep could come before its own lock
            yield Path(tempfile.mkdtemp(dir=self._home.folder("workspaces", ".passing").resolve()))

"""The layout and locking of workspaces on disk: `workspaces/AGENT/NAME/{files,home}` in the home folder.

Several gateways may share a home, so each holds a shared lock on the folders that it is using. A folder that can be
locked exclusively is used by nobody, and may be renamed or removed. Everything here blocks.
"""

import contextlib
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from toolscore.common.paths import remove_tree
from toolscore.store.home import Home

_SCRATCH_PREFIX = "run-"
_NO_LOCK = -1  # stands for a descriptor on Windows, where folders cannot be locked


class LockedFolder:
    """A folder that one sandbox is using, with a scratch folder in it that lasts only for this use."""

    def __init__(self, path: Path, descriptor: int | None, *, is_temporary: bool) -> None:
        self._path = path
        self._descriptor = descriptor
        self._is_temporary = is_temporary
        self._scratch_name = _SCRATCH_PREFIX + os.urandom(4).hex()

    @property
    def files(self) -> Path:
        return self._path / "files"

    @property
    def home(self) -> Path:
        return self._path / "home"

    @property
    def scratch(self) -> Path:
        return self._path / self._scratch_name

    def move_to(self, path: Path) -> bool:
        """Become the permanent folder at `path`. Returns False unless that is missing or empty."""
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path = self._path.rename(path)
        except OSError:
            return False
        self._is_temporary = False
        return True

    def unlock(self) -> None:
        with contextlib.suppress(OSError):  # the next use removes what is left
            remove_tree(self._path if self._is_temporary else self.scratch)
        _unlock(self._descriptor)
        self._descriptor = None


class WorkspaceFolders:
    """Names, creates, locks and removes the folders under `workspaces/` in the home."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def folder(self, owner: str) -> Path:
        return self._root.joinpath(*map(_folder_name, owner.rsplit("/", 1)))

    def project_folder(self, project: Path) -> Path:
        """The folder for the packages and history of a workspace whose files are the user's own."""
        return self._root / ".projects" / hashlib.sha256(os.fsencode(project)).hexdigest()[:16]

    def server_folder(self, manifest: str, server: str) -> Path:
        return self._root / ".servers" / f"{manifest}-{_folder_name(server)[:100]}"

    def addition_folder(self, addition: str) -> Path:
        return self._root / ".added" / addition

    def additions(self) -> list[str]:
        """The ids of the added servers that have a folder."""
        return [each.name for each in self._root.glob(".added/*")]

    def owners(self) -> list[str]:
        folders = (each for each in self._root.glob("[!.]*/[!.]*") if each.is_dir())
        return sorted(f"{unquote(each.parent.name)}/{unquote(each.name)}" for each in folders)

    def create(self, owner: str) -> bool:
        """Returns False if the workspace has a folder already."""
        folder = self.folder(owner)
        folder.parent.mkdir(0o700, exist_ok=True)
        try:
            folder.mkdir(0o700)
        except FileExistsError:
            return False
        return True

    def lock(self, folder: Path | None, project: Path | None = None) -> LockedFolder:
        """Prepare `folder`, or a temporary one, for a sandbox. A `project` takes the place of its `files`."""
        if folder is None:
            with self._temporary_folder() as temporary:
                locked = LockedFolder(temporary, _lock(temporary, exclusive=False), is_temporary=True)
        else:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with _try_exclusive_lock(folder) as is_unused:
                if is_unused:
                    for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):
                        remove_tree(leftover)
            locked = LockedFolder(folder, _lock(folder, exclusive=False), is_temporary=False)
        for needed in (project or locked.files, locked.home, locked.scratch / "tmp"):
            needed.mkdir(parents=True, exist_ok=True)
        return locked

    def remove(self, folder: Path) -> bool:
        """Returns False if another gateway is using the folder."""
        with _try_exclusive_lock(folder) as is_unused:
            if not is_unused:
                return False
            # Moving it first makes it vanish at once, even if the deletion is interrupted.
            with self._temporary_folder() as trash:
                if sys.platform == "win32":
                    folder.rename(trash / "workspace")
                else:
                    folder.replace(trash)
            remove_tree(trash)
            return True

    def remove_leftovers(self) -> None:
        """Remove the temporary folders of gateways that were killed."""
        with self._temporary_folder() as temporary:
            for folder in temporary.parent.iterdir():
                with contextlib.suppress(OSError), _try_exclusive_lock(folder) as is_unused:
                    if is_unused and sys.platform != "win32":
                        remove_tree(folder)

    @property
    def _root(self) -> Path:
        return self._home.folder("workspaces").resolve()

    @contextlib.contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        """The file lock keeps `remove_leftovers` from deleting the new folder before the caller has locked it."""
        from filelock import FileLock

        with FileLock(self._home.folder("locks") / "workspaces"):
            yield Path(tempfile.mkdtemp(dir=self._home.folder("workspaces", ".passing").resolve()))


def _folder_name(name: str) -> str:
    """Percent-encode a name, so that "Bob" and "bob" differ even on a disk that ignores case."""
    return re.sub(r"[^a-z0-9_.-]|^\.|\.$", lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), name)


def _lock(folder: Path, *, exclusive: bool) -> int | None:
    """Returns a descriptor for `_unlock`, or None if an exclusive lock was wanted and the folder is in use."""
    if sys.platform == "win32":
        return _NO_LOCK
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX | fcntl.LOCK_NB) if exclusive else fcntl.LOCK_SH)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _unlock(descriptor: int | None) -> None:
    if descriptor is not None and descriptor != _NO_LOCK:
        os.close(descriptor)


@contextlib.contextmanager
def _try_exclusive_lock(folder: Path) -> Iterator[bool]:
    descriptor = _lock(folder, exclusive=True)
    try:
        yield descriptor is not None
    finally:
        _unlock(descriptor)

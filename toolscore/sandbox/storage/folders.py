"""The layout and locking of workspaces on disk: `workspaces/AGENT/NAME/{files,home}` in the home folder.

Several gateways may share a home, so each holds a shared lock on the folders that it is using. A folder that can be
locked exclusively is used by nobody, and may be renamed or removed.

While a workspace is being filled with its first files, the file `.NAME.unfinished` lies beside it, locked by the
gateway that is filling it. If nobody holds that lock, the gateway was killed. Everything here blocks.
"""

import contextlib
import errno
import hashlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from toolscore.common.paths import remove_tree
from toolscore.sandbox.storage import locks
from toolscore.sandbox.storage.layers import HomeLayers
from toolscore.store.home import Home
from toolscore.store.reserve import reserve_space

SCRATCH_PREFIX = "run-"
_UNFINISHED_SUFFIX = ".unfinished"
_REMOVED_PREFIX = ".removed-"
_WINDOWS_DEVICE = r"|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))."  # the first letter of a name that no folder can have
_ENCODED = re.compile(r"[^a-z0-9_.-]|^\.|\.$" + (_WINDOWS_DEVICE if sys.platform == "win32" else ""))


class LockedFolder:
    """A folder that one sandbox is using, with a scratch folder in it that lasts only for this use."""

    def __init__(self, path: Path, descriptor: int | None, *, is_temporary: bool) -> None:
        self._path = path
        self._descriptor = descriptor
        self._is_temporary = is_temporary
        self.home_layers: tuple[Path, ...] = ()
        self._scratch_name = SCRATCH_PREFIX + os.urandom(4).hex()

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
        locks.unlock(self._descriptor)
        self._descriptor = None


class WorkspaceFolders:
    """Names, creates, locks and removes the folders under `workspaces/` in the home."""

    def __init__(self, home: Home) -> None:
        self.layers = HomeLayers(home)
        self._home = home
        self._marker_locks: dict[Path, int | None] = {}  # by the folders that this gateway is filling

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
        """These include the unfinished workspaces."""
        return sorted(_owner_of(each) for each in self._root.glob("[!.]*/[!.]*") if each.is_dir())

    def unfinished_owners(self) -> list[str]:
        markers = self._root.glob(f"[!.]*/.*{_UNFINISHED_SUFFIX}")
        return [_owner_of(each.with_name(each.name[1 : -len(_UNFINISHED_SUFFIX)])) for each in markers]

    def is_unfinished(self, folder: Path) -> bool:
        return _marker_of(folder).exists()

    def create(self, folder: Path) -> bool:
        """Make an unfinished workspace. Returns False if it has a folder already, or is being made."""
        folder.parent.mkdir(0o700, exist_ok=True)
        marker = _marker_of(folder)
        with self._creation_lock():
            if folder.exists() or marker.exists():
                return False
            marker.touch()
            self._marker_locks[folder] = locks.lock(marker, exclusive=False)
        try:
            folder.mkdir(0o700)
        except OSError as error:
            self.finish(folder)
            if isinstance(error, FileExistsError):
                return False
            raise
        return True

    def finish(self, folder: Path) -> None:
        _marker_of(folder).unlink(missing_ok=True)
        locks.unlock(self._marker_locks.pop(folder, None))

    def remove_if_abandoned(self, folder: Path) -> bool:
        if folder in self._marker_locks or not self.is_unfinished(folder):
            return False
        with contextlib.ExitStack() as stack:
            with self._creation_lock():
                is_abandoned = stack.enter_context(locks.try_exclusive_lock(_marker_of(folder)))
            return is_abandoned and self.remove(folder)

    def lock(self, folder: Path | None, project: Path | None = None) -> LockedFolder:
        """Prepare `folder`, or a temporary one, for a sandbox. A `project` takes the place of its `files`."""
        reserve_space(self._home)
        if folder is None:
            with self._temporary_folder() as temporary:
                locked = LockedFolder(temporary, locks.lock(temporary, exclusive=False), is_temporary=True)
        else:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with locks.try_exclusive_lock(folder) as is_unused:
                if is_unused:
                    for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):
                        remove_tree(leftover)
            locked = LockedFolder(folder, locks.lock(folder, exclusive=False), is_temporary=False)
        try:
            for needed in (project or locked.files, locked.home, locked.scratch / "tmp"):
                needed.mkdir(parents=True, exist_ok=True)
            if not (project or locked.files.stat().st_mode & stat.S_IXUSR):
                locked.files.chmod(0o755)  # a sandbox cannot start in a folder that it may not enter
            locked.home_layers = tuple(self.layers.of(locked.home.parent))
        except BaseException:
            locked.unlock()
            raise
        return locked

    def remove(self, folder: Path) -> bool:
        """Returns False if another gateway is using the folder. This needs no free space on the disk."""
        with contextlib.ExitStack() as stack:
            trash = None
            with contextlib.suppress(FileNotFoundError):
                if not stack.enter_context(locks.try_exclusive_lock(folder)):
                    return False
                trash = _hide(folder)
            self.finish(folder)
            if trash:
                remove_tree(trash)
        with contextlib.suppress(OSError):  # the next removal tries again
            self.layers.remove_unused()
        return True

    def remove_home(self, folder: Path) -> bool:
        """Remove only the folder's installed packages and caches. Returns False if a gateway is using it."""
        with contextlib.suppress(FileNotFoundError), locks.try_exclusive_lock(folder) as is_unused:
            if not is_unused:
                return False
            # Under this name, the next use removes whatever an interrupted deletion leaves.
            remove_tree((folder / "home").rename(folder / (SCRATCH_PREFIX + os.urandom(4).hex())))
        return True

    def remove_leftovers(self) -> None:
        """Remove the temporary and half-removed folders of gateways that were killed."""
        if sys.platform == "win32":
            return
        with contextlib.ExitStack() as stack:
            leftovers = []
            with self._creation_lock():
                for folder in (*self._root.glob(".passing/*"), *self._root.glob(f"*/{_REMOVED_PREFIX}*")):
                    with contextlib.suppress(OSError):
                        if stack.enter_context(locks.try_exclusive_lock(folder)):
                            leftovers.append(folder)
            for folder in leftovers:
                with contextlib.suppress(OSError):
                    remove_tree(folder)
        self.layers.remove_unused()

    @property
    def _root(self) -> Path:
        return self._home.folder("workspaces").resolve()

    @contextlib.contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        with self._creation_lock():
            yield Path(tempfile.mkdtemp(dir=self._home.folder("workspaces", ".passing").resolve()))

    @contextlib.contextmanager
    def _creation_lock(self) -> Iterator[None]:
        """This keeps something new from being taken for a leftover, in the moment before its maker has locked it."""
        from filelock import FileLock

        with FileLock(self._home.folder("locks") / "workspaces"):
            yield


def _hide(folder: Path) -> Path:
    """Rename a folder, so that it vanishes at once even if its deletion is interrupted."""
    try:
        return folder.rename(folder.with_name(_REMOVED_PREFIX + os.urandom(4).hex()))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return folder
        raise


def _marker_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}{_UNFINISHED_SUFFIX}")


def _owner_of(folder: Path) -> str:
    return f"{unquote(folder.parent.name)}/{unquote(folder.name)}"


def _folder_name(name: str) -> str:
    """Percent-encode a name, so that "Bob" and "bob" differ even on a disk that ignores case."""
    return _ENCODED.sub(lambda match: "".join(f"%{b:02X}" for b in match[0].encode()), name)

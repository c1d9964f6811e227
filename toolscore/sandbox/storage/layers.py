"""Sharing installed packages between a workspace and its forks, without copying them. Everything here blocks.

A *layer* is a former /home/sandbox, which nothing writes to again. A workspace that has layers sees them through an
overlay, and its own `home` folder holds only what it has changed. `layers.json` in its folder names its layers.
"""

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from toolscore.common.errors import Failure
from toolscore.common.files import write_atomically
from toolscore.common.paths import remove_tree
from toolscore.sandbox.storage.locks import try_exclusive_lock
from toolscore.store.home import Home

# What the built-in servers keep in a home about that workspace's own cells, jobs and pages. A fork gets none of it.
UNSHARED_FILES = frozenset({"cells.jsonl", "last-job", "running-jobs", "open-pages", ".running"})
MAX_LAYERS = 8
_LIST_NAME = "layers.json"
_FOLDER_NAME = ".layers"


class _LayerList(msgspec.Struct, rename="camel"):
    """The content of `layers.json`."""

    layers: list[str] = []  # the lowest first
    copy: list[str] = []  # the layers of the last fork that was made while this home was in use, for the next to share
    copy_signature: str | None = None  # the home's signature at that time


class HomeLayers:
    """Makes, shares and removes layers. Each `folder` is a workspace's own folder in the home."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def of(self, folder: Path) -> list[Path]:
        """A layer is listed before it is made, so one that is missing was never made."""
        names = _read(folder).layers
        return [path for name in names if (path := self._root / name).is_dir()]

    def share(self, source: Path, fork: Path) -> bool:
        """Give `fork` the packages of `source`. Returns False if that takes a copy, because `source` is in use."""
        with self._locked():
            if _has_own_content(source) and not self._freeze(source):
                return False
            self._assign(fork, _read(source).layers)
            return True

    def share_copy(self, source: Path, fork: Path) -> str | None:
        """Give `fork` the copy that an earlier fork made, if there is one. Returns the home's signature then."""
        with self._locked():
            listed = _read(source)
            self._assign(fork, listed.copy)
            return listed.copy_signature

    def unshare(self, fork: Path) -> None:
        (fork / _LIST_NAME).unlink(missing_ok=True)

    def keep_copy(self, source: Path, fork: Path, lower_layers: list[Path], signature: str) -> None:
        """Turn what was just copied into `fork`, which is stopped, into a layer on top of these, for `share_copy`."""
        with self._locked():
            if not all(each.is_dir() for each in lower_layers):
                raise Failure("The workspace was removed while it was being forked.")
            self._assign(fork, [each.name for each in lower_layers])
            if self._freeze(fork) and source.exists():
                _write(source, _LayerList(_read(source).layers, _read(fork).layers, signature))
        self.remove_unused()

    def flatten(self, folder: Path) -> None:
        """Copy a workspace's layers into its own home, for a back end that has no overlays."""
        merged, replaced = folder / "home.merged", folder / "home.replaced"
        with try_exclusive_lock(folder) as is_unused:
            if not is_unused:
                raise Failure("Another gateway on this home is using that workspace. Stop it, and try again.")
            if not replaced.exists():  # otherwise an earlier attempt was killed after the merge
                _remove(merged)
                merged.mkdir()
                (folder / "home").mkdir(exist_ok=True)
                for layer in (*self.of(folder), folder / "home"):
                    _apply_layer(layer, merged)
                (folder / "home").rename(replaced)
            if merged.exists():
                merged.replace(folder / "home")
            _write(folder, _LayerList())
            remove_tree(replaced)
        self.remove_unused()

    def remove_unused(self) -> None:
        if not self._root.exists():
            return
        with self._locked():
            lists = self._root.parent.glob(f"*/[!.]*/{_LIST_NAME}")
            in_use = [_read(each.parent) for each in lists if each.parents[1] != self._root]
            names = {name for each in in_use for name in (*each.layers, *each.copy)}
            unused = [each for each in self._root.iterdir() if each.name not in names]
        for layer in unused:
            with contextlib.suppress(OSError):  # another gateway is removing it too
                remove_tree(layer)

    def _freeze(self, folder: Path) -> bool:
        """Turn a stopped workspace's home into its top layer."""
        with try_exclusive_lock(folder) as is_unused:
            layers = _read(folder).layers
            if not is_unused or len(layers) >= MAX_LAYERS:
                return False
            home, layer = folder / "home", self._root / os.urandom(8).hex()
            layer.parent.mkdir(0o700, exist_ok=True)
            _write(folder, _LayerList([*layers, layer.name]))
            home.rename(layer)
            home.mkdir()
            for name in UNSHARED_FILES:
                with contextlib.suppress(FileNotFoundError):
                    (layer / name).rename(home / name)
            return True

    def _assign(self, fork: Path, layers: list[str]) -> None:
        if layers:
            _write(fork, _LayerList(layers))

    @property
    def _root(self) -> Path:
        return self._home.folder("workspaces").resolve() / _FOLDER_NAME

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """This keeps a layer from being removed as unused while it is being given to a fork."""
        from filelock import FileLock

        with FileLock(self._home.folder("locks") / "layers"):
            yield


def _read(folder: Path) -> _LayerList:
    try:
        return msgspec.json.decode((folder / _LIST_NAME).read_bytes(), type=_LayerList)
    except (FileNotFoundError, NotADirectoryError):
        return _LayerList()
    except msgspec.DecodeError:
        raise Failure(f"{folder / _LIST_NAME} is damaged. Restore it, or remove that workspace.") from None


def _write(folder: Path, listed: _LayerList) -> None:
    write_atomically(folder / _LIST_NAME, msgspec.json.encode(listed))


def _has_own_content(folder: Path) -> bool:
    home = folder / "home"
    return home.exists() and any(each.name not in UNSHARED_FILES for each in home.iterdir())


def _apply_layer(layer: Path, merged: Path) -> None:
    """Do to `merged` what an overlay would show the layer doing to it. No link is followed."""
    pending = [(layer, merged)]
    for source_folder, target_folder in pending:
        for source in source_folder.iterdir():
            target = target_folder / source.name
            mode = source.lstat().st_mode
            is_merged = stat.S_ISDIR(mode) and target.is_dir() and not target.is_symlink() and not _is_opaque(source)
            if not is_merged:
                _remove(target)  # which is all that a character device, an overlay's mark of a deletion, does
            if stat.S_ISDIR(mode):
                target.mkdir(exist_ok=True)
                target.chmod(stat.S_IMODE(mode) | stat.S_IRWXU)
                pending.append((source, target))
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                shutil.copy2(source, target, follow_symlinks=False)


def _is_opaque(folder: Path) -> bool:
    """Whether the folder was deleted and made again, so that it hides what lower layers have in it."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)

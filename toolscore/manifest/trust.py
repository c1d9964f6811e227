"""The folders that agents can write to, and what the user has accepted in them.

A folder stays on record after its gateway has stopped, since what an agent left there is still there.
Files in it that decide what runs are compared, as they are read, with the digest that was accepted.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from toolscore.common import shell_words
from toolscore.common.encodings import SavedText, decode_text
from toolscore.common.errors import Failure
from toolscore.common.files import write_atomically
from toolscore.common.paths import PathRefused, entries_traversed, is_within, open_regular
from toolscore.manifest.errors import NotAccepted

FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 * 2**20


class _TrustRecord(msgspec.Struct):
    version: int = FORMAT_VERSION
    folders: list[str] = []
    digests: dict[str, str] = {}
    server_folders: list[str] = []  # those of `folders` that were mounted for single servers


class WritablePathTrust:
    """Knows which folders agents can write to, and reads a file there only if the user has accepted its content."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / "accepted" / "record.json"
        self.unaccepted: dict[Path, bytes | None] = {}  # the content that was found, or None for a deleted file
        self._record = self._read_record()
        self._new_folders: list[Path] = []
        self._new_server_folders: list[Path] = []
        self._files_read: dict[Path, bytes] = {}
        self._remembered: dict[Path, Path | None] | None = None

    @property
    def recorded(self) -> list[Path]:
        return [Path(each) for each in self._record.folders]

    @property
    def folders(self) -> list[Path]:
        return [*self._already_writable, *self._new_folders]

    @property
    def _already_writable(self) -> list[Path]:
        return [(self.home / "workspaces").resolve(), *self.recorded]

    def folder_of(self, path: Path) -> Path | None:
        """The writable folder through which an agent could change what this path leads to, if there is one."""
        if self._remembered is None:
            return _folder_of(path, self.folders)
        if path not in self._remembered:
            self._remembered[path] = _folder_of(path, self.folders)
        return self._remembered[path]

    @contextmanager
    def remembering_paths(self) -> Iterator[None]:
        """Inside this, `folder_of` looks at each path only once, so no folder may be added."""
        self._remembered = {}
        try:
            yield
        finally:
            self._remembered = None

    def search_path(self, given: str) -> str:
        """A PATH without the places where an agent could plant a program."""
        places = [each for each in given.split(os.pathsep) if Path(each).is_absolute()]
        return os.pathsep.join(each for each in places if not self.folder_of(Path(each)))

    def is_accepted(self, path: Path) -> bool:
        return str(path) in self._record.digests

    def read_text(self, path: Path, declared: str | None = None) -> SavedText:
        if not (folder := _folder_of(path, self._already_writable)):
            data = self._files_read[path] = path.read_bytes()
            return decode_text(data, declared)
        found = _read_untrusted(path)
        if _digest(found) != self._record.digests.get(str(path)):
            self.unaccepted[path] = found
            change = "It has been deleted" if found is None else "You have not accepted this content"
            raise NotAccepted(
                f"{change}, and agents can write to {folder}. "
                f"Review it with `toolscore accept {shell_words.quote(str(path))}`."
            )
        if found is None:
            raise FileNotFoundError(2, "No such file or directory", str(path))
        return decode_text(found, declared)

    def add_folders(self, folders: Iterable[Path], *, for_one_server: bool = False) -> None:
        """These folders are about to become writable. Until `save`, what is in them is still the user's own."""
        new = [each for each in folders if not _folder_of(each, self.folders)]
        self._new_folders += new
        if for_one_server:
            self._new_server_folders += new

    def is_server_folder(self, folder: Path) -> bool:
        """Whether the folder became writable through a server's own "mounts", and not for workspaces."""
        return folder in self._new_server_folders or str(folder) in self._record.server_folders

    def save(self, names: Iterable[str]) -> None:
        """Put the new folders on record, accepting what was read from them and the files of these names."""
        if self._new_folders:
            named = {folder / name: _read_untrusted(folder / name) for folder in self._new_folders for name in names}
            with self._updating_record() as record:
                earlier = self._already_writable  # read again under the lock, since another gateway may have saved
                for path, data in {**named, **self._files_read}.items():
                    if _folder_of(path, self._new_folders) and not _folder_of(path, earlier):
                        self._record_digest(path, data, keep_copy=path.name in names)
                record.folders += [str(each) for each in self._new_folders if each not in earlier]
                record.server_folders += [str(each) for each in self._new_server_folders if each not in earlier]
            self._new_folders, self._new_server_folders = [], []

    def write(self, path: Path, data: bytes, *, private: bool = False) -> None:
        """Write a file for the user, which accepts it too. This never follows a link that an agent planted."""
        write_atomically(path, data, private=private, follow=not _folder_of(path.parent, self._already_writable))
        self.accept(path, data)

    def accept(self, path: Path, data: bytes | None, *, keep_copy: bool = True) -> None:
        if _folder_of(path, self._already_writable):
            with self._updating_record():
                self._record_digest(path, data, keep_copy=keep_copy)

    def release(self, folder: Path) -> None:
        """Take the folder off the record, so that everything in it is trusted again."""
        with self._updating_record() as record:
            record.folders = [each for each in record.folders if Path(each) != folder]
            record.server_folders = [each for each in record.server_folders if Path(each) != folder]
            for path in map(Path, list(record.digests)):
                if not _folder_of(path, self._already_writable):
                    self._record_digest(path, None, keep_copy=False)

    def copy_of(self, path: Path) -> Path:
        """Where a manifest's accepted content is kept, to show what has changed."""
        return self.path.with_name(hashlib.sha256(os.fsencode(path)).hexdigest()[:32])

    def _record_digest(self, path: Path, data: bytes | None, *, keep_copy: bool) -> None:
        self._record.digests.pop(str(path), None)
        self.copy_of(path).unlink(missing_ok=True)
        if data is not None:
            self._record.digests[str(path)] = _digest(data) or ""
            if keep_copy:
                write_atomically(self.copy_of(path), data, private=True)

    @contextmanager
    def _updating_record(self) -> Iterator[_TrustRecord]:
        from filelock import FileLock

        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            self._record = self._read_record()
            yield self._record
            write_atomically(self.path, json.dumps(msgspec.to_builtins(self._record)).encode(), private=True)

    def _read_record(self) -> _TrustRecord:
        try:
            record = msgspec.convert(json.loads(self.path.read_bytes()), _TrustRecord)
        except (FileNotFoundError, NotADirectoryError):
            return _TrustRecord()
        except (ValueError, msgspec.ValidationError):
            raise Failure(f"{self.path} is damaged. Review the folders that agents have used, and delete it.") from None
        if record.version > FORMAT_VERSION:
            raise Failure(f"A newer ToolScore wrote {self.path}. Upgrade.")
        return record


def _folder_of(path: Path, folders: list[Path]) -> Path | None:
    traversed = list(entries_traversed(path))
    real = Path(os.path.realpath(path))
    for folder in folders:
        if is_within(real, folder) or any(is_within(step.parent, folder) for step in traversed):
            return folder
    return None


def _read_untrusted(path: Path) -> bytes | None:
    try:
        with open_regular(path) as file:
            return file.read(MAX_FILE_BYTES)
    except FileNotFoundError:
        return b"(a link to nothing)" if path.is_symlink() else None
    except PathRefused:
        raise OSError(22, "it is not a regular file", str(path)) from None


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()

"""Changing files so that a failure or a crash loses nothing."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from toolscore.common.encodings import decode_start
from toolscore.common.files import write_atomically
from toolscore.common.paths import open_regular, remove_tree

from .._shared.errors import CallerError


def save(path: Path, data: bytes) -> None:
    """Replace a file's content. A file with hard links is overwritten in place, after a backup."""
    if not path.exists():
        write_atomically(path, data)
        return
    if not stat.S_ISREG((status := path.stat()).st_mode):
        raise CallerError(f"{path.name} is not a regular file. Choose another path.")
    if not status.st_mode & 0o222:
        raise CallerError(f"{path.name} is marked read-only. If you mean to change it, chmod it first.")
    if status.st_nlink == 1:
        write_atomically(path, data)
        return
    # Replacing the file would separate it from its other hard links.
    backup = path.with_name(f"{path.name[:50]}.{os.urandom(2).hex()}.backup")
    earlier = path.read_bytes()
    write_atomically(backup, earlier, private=True)
    try:
        _overwrite(path, data)
    except OSError:
        _overwrite(path, earlier)
        backup.unlink()
        raise
    backup.unlink()


def append(path: Path, text: str, encoding: str | None) -> int:
    """Append in the file's own encoding, and return the size in bytes. If that is a guess, only ASCII can be added."""
    with open_regular(path) as file:
        sample = decode_start(file, encoding)
    if sample.is_guess and not text.isascii():
        raise CallerError(
            f"{path.name} is not UTF-8, so only ASCII can be appended. "
            f'It looks like {sample.encoding}: if so, pass encoding="{sample.encoding}".'
        )
    data = encode(text, sample.encoding)
    with path.open("ab") as file:
        return file.write(data)


def encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding, "replace" if encoding.startswith("utf") else "strict")
    except UnicodeEncodeError as error:
        raise CallerError(f"{encoding} has no {error.object[error.start]!a}, so nothing was written.") from None


def _overwrite(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def transfer(source: Path, destination: Path, *, keep_source: bool) -> None:
    """Move or copy. What was at the destination is removed only when the whole of the new content is there."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if not keep_source:
        with contextlib.suppress(OSError):  # between mounts, or onto something of another kind
            source.replace(destination)
            return
    draft, displaced = (destination.with_name(f".{kind}-{os.urandom(4).hex()}") for kind in ("copy", "replaced"))
    try:
        if _is_folder(source):
            shutil.copytree(source, draft, symlinks=True, copy_function=_copy_file)
        else:
            _copy_file(source, draft)
        if os.path.lexists(destination) and (_is_folder(destination) or _is_folder(draft)):
            destination.rename(displaced)
        draft.replace(destination)
    finally:
        if os.path.lexists(draft):
            remove(draft)
    if os.path.lexists(displaced):
        remove(displaced)
    if not keep_source and os.path.lexists(source):
        remove(source)


def remove(path: Path) -> None:
    if _is_folder(path):
        remove_tree(path)
    else:
        path.unlink()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _copy_file(source: str | Path, destination: str | Path) -> None:
    if not (Path(source).is_symlink() or Path(source).is_file()):
        raise CallerError(f"{Path(source).name} is a pipe, a socket or a device, and cannot be copied.")
    shutil.copy2(source, destination, follow_symlinks=False)

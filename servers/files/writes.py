"""Changing files so that a failure or a crash loses nothing."""

import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO

from toolscore.common.encodings import SavedText, decode_start
from toolscore.common.files import write_atomically
from toolscore.common.paths import open_regular, remove_tree
from toolscore.common.text import file_size

from .._shared.documents import is_document
from .._shared.errors import CallerError
from .._shared.text_encodings import cannot_encode
from .edits import usual_line_end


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


def append(path: Path, name: str, text: str, encoding: str | None) -> str:
    """Append in the file's own encoding and with its line ends, and return a report."""
    with open_regular(path) as file:
        sample = _sample_for_append(file, name, encoding)
        is_new_line = _ends_a_line(file, sample)
    if sample.is_guess and not text.isascii():
        raise CallerError(
            f"{name} is not UTF-8, so only ASCII can be appended. It may be {sample.encoding}: "
            f'read it, and if it looks right, pass encoding="{sample.encoding}".'
        )
    if "\r" not in text:
        text = text.replace("\n", usual_line_end(sample.text))
    data = encode(text, sample.encoding)
    with path.open("ab") as file:
        file.write(data)
    report = f"Appended {file_size(len(data))} to {name}."
    if is_new_line or text[:1] in "\r\n":
        return report
    return f"{report} Its last line had no line end, so the text continues that line."


def _sample_for_append(file: BinaryIO, name: str, encoding: str | None) -> SavedText:
    """The start of the file. Appending to a binary file, or in another encoding than its own, would damage it."""
    found = decode_start(file)
    file.seek(0)
    sample = decode_start(file, encoding) if encoding else found
    if sample.is_binary or "\0" in sample.text or is_document(Path(name).suffix):
        raise CallerError(f"{name} is not a text file, so text cannot be appended. Change it with code.")
    if found.is_guess:
        fits = not encoding or "\ufffd" not in sample.text[:-4]  # The sample may end inside a character.
    else:
        fits = found.is_binary or found.text.isascii() or sample.encoding == found.encoding
    if not fits:
        raise CallerError(f"{name} is not in {encoding}, so nothing was written. It looks like {found.encoding}.")
    return sample


def _ends_a_line(file: BinaryIO, sample: SavedText) -> bool:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 4, 0))
    return size == len(sample.bom) or file.read().endswith(("\n".encode(sample.encoding), "\r".encode(sample.encoding)))


def encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding, "replace" if encoding.startswith("utf") else "strict")
    except UnicodeEncodeError as error:
        raise cannot_encode(encoding, error) from None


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

"""Packing a folder into a zip or tar archive, and unpacking one. Nothing is unpacked outside the folder."""

import contextlib
import os
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from toolscore.common.paths import PathRefused, confine
from toolscore.common.text import shorten
from toolscore.sandbox.inside.disk_usage import ENTRY_BYTES

_UNREADABLE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, RuntimeError)
_PACKED_TYPES = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)


class _Member(NamedTuple):
    name: str
    mode: int  # with the file's type
    size: int
    modified: float
    link: str
    open: Callable[[], IO[bytes] | None]


def pack(folder: Path, file: IO[bytes], kind: str) -> None:
    """Links are stored as links. Pipes, sockets and devices are left out."""
    if kind == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
            for path in _walk(folder):
                name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="replace")
                if path.is_symlink():
                    link = zipfile.ZipInfo(name)
                    link.external_attr = (stat.S_IFLNK | 0o777) << 16
                    zipped.writestr(link, os.fsencode(path.readlink()))
                else:
                    zipped.write(path, name)
    else:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as tarred:
            for path in _walk(folder):
                tarred.add(path, path.relative_to(folder).as_posix(), recursive=False)


def _walk(top: Path) -> Iterator[Path]:
    """`os.walk` recurses, and so fails in a deep tree."""
    folders = [top]
    for folder in folders:
        try:
            modes = {path: path.lstat().st_mode for path in sorted(folder.iterdir())}
        except OSError as error:
            name = shorten(str(folder), 200)
            raise PathRefused(f"{name} cannot be read ({error.strerror}), so the archive would lack it.") from None
        folders += [path for path, mode in modes.items() if stat.S_ISDIR(mode)]
        yield from (path for path, mode in modes.items() if stat.S_IFMT(mode) in _PACKED_TYPES)


def unpack(file: IO[bytes], folder: Path, room: int | None) -> list[str]:
    """Returns the names of the pipes and devices in the archive, which are skipped."""
    try:
        with _members(file) as members:
            size = sum(each.size for each in members)
            if size > shutil.disk_usage(folder).free:
                raise PathRefused(f"The archive holds {size // 2**20:,} MB, which is more than the disk has room for.")
            if room is not None and (size := sum(max(each.size, ENTRY_BYTES) for each in members)) > room:
                raise PathRefused(
                    f"The archive takes {size // 2**20:,} MB when unpacked, and the workspace has room for "
                    f"{room // 2**20:,} MB (sandbox.diskMb)."
                )
            return [member.name for member in members if not _extract(member, folder)]
    except _UNREADABLE as error:
        reason = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
        raise PathRefused(f"This is not a whole, unencrypted zip or tar archive ({reason}).") from None


@contextlib.contextmanager
def _members(file: IO[bytes]) -> Iterator[list[_Member]]:
    file.seek(0)
    is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(file)  # is_zipfile accepts a tar that ends in a zip
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as zipped:
            yield [_from_zip(zipped, each) for each in zipped.infolist() if not each.filename.startswith("__MACOSX/")]
    else:
        with tarfile.open(fileobj=file) as tarred:
            yield [_from_tar(tarred, each) for each in tarred]


def _from_zip(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    name = info.filename
    mode = info.external_attr >> 16
    if not info.flag_bits & 0x800:  # many programs write UTF-8 and do not say so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    name = name.replace("\\", "/") if info.create_system == 0 else name
    if name.endswith("/"):
        kind = stat.S_IFDIR
    elif stat.S_ISLNK(mode):
        kind = stat.S_IFLNK
    else:
        kind = stat.S_IFREG
    link = os.fsdecode(archive.open(info).read(4096)) if kind == stat.S_IFLNK else ""
    modified = time.mktime((*info.date_time, 0, 0, -1))
    return _Member(name, kind | (mode & 0o777 or 0o644), info.file_size, modified, link, partial(archive.open, info))


def _from_tar(archive: tarfile.TarFile, info: tarfile.TarInfo) -> _Member:
    if info.isdir():
        kind = stat.S_IFDIR
    elif info.issym():
        kind = stat.S_IFLNK
    elif info.isfile() or info.islnk():
        kind = stat.S_IFREG
    else:
        kind = 0  # a pipe or a device
    opening = partial(archive.extractfile, info)
    return _Member(info.name, kind | info.mode & 0o777, info.size, info.mtime, info.linkname, opening)


def _extract(member: _Member, folder: Path) -> bool:
    if not stat.S_IFMT(member.mode):
        return False
    try:
        name = member.name[2:] if PureWindowsPath(member.name).is_absolute() and member.name[1] == ":" else member.name
        path = confine([folder], name.lstrip("/"), follow=stat.S_ISDIR(member.mode))
    except PathRefused:
        raise PathRefused(f"The archive's {member.name} would land outside the workspace.") from None
    if stat.S_ISDIR(member.mode):
        path.mkdir(parents=True, exist_ok=True)
        return True
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if stat.S_ISLNK(member.mode):
        path.symlink_to(member.link)
    elif source := member.open():
        with source, path.open("xb") as target:
            shutil.copyfileobj(source, target)
        path.chmod(member.mode & 0o755 | 0o600)
        with contextlib.suppress(OverflowError, ValueError):
            os.utime(path, (member.modified, member.modified))
    return True

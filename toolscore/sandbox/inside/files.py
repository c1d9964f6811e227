"""The sandbox's side of moving files in and out of a workspace."""

import asyncio
import contextlib
import errno
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import quote

from toolscore.common.paths import PathRefused, confine, open_regular, remove_tree
from toolscore.sandbox.inside.drafts import draft_file
from toolscore.sandbox.multiplexer import Channel, ChannelClosed, Message

CHUNK_BYTES = 128 * 1024
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # how Python holds such bytes in a name


class FileTransfers:
    """Serves the gateway's requests for the files under the workspace's root."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def get(self, channel: Channel, request: Message) -> Message:
        path = confine([self._root], request["path"])
        if path.is_dir():
            channel.answer({"type": "folder"})
            await channel.send(json.dumps(await asyncio.to_thread(lambda: list(_entries(path)))).encode())
            return {}
        with open_regular(path) as file:
            size = os.fstat(file.fileno()).st_size
            channel.answer({"type": "file", "size": size})
            await _send(file, size, channel)
        return {}

    async def put(self, channel: Channel, request: Message) -> Message:
        """The old content stays until all of the new has arrived."""
        path = confine([self._root], request["path"])
        if path.is_dir() or request["path"].endswith("/"):
            raise OSError(errno.EISDIR, "This names a folder")
        if blocking := next((each for each in path.parents if each.exists() and not each.is_dir()), None):
            raise PathRefused(f"{blocking.relative_to(self._root)} is a file, so nothing can be put in it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists()
        with draft_file(str(path), None if is_new else stat.S_IMODE(path.stat().st_mode)) as file:
            size = await _receive(channel, file)
            await asyncio.to_thread(os.fsync, file.fileno())
        return {"size": size, "created": is_new}

    async def overwrite(self, channel: Channel, request: Message) -> Message:
        """Unlike `put`, this follows no link, and removes whatever is in the way. The path starts at any `root`."""
        path = Path(request.get("root") or self._root)
        *folders, name = PurePosixPath(request["path"]).parts
        for folder in folders:
            _make_writable(path)
            path /= folder
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
                path.mkdir()
        _make_writable(path)
        path /= name
        if path.is_dir() and not path.is_symlink():
            await asyncio.to_thread(remove_tree, path)
        with draft_file(str(path)) as file:
            await _receive(channel, file)
        return {}

    async def delete(self, channel: Channel, request: Message) -> Message:
        path = confine([self._root], request["path"], follow=False)
        if path == self._root:
            raise PathRefused("Name a file or folder. To delete the workspace itself, leave out /files.")
        if stat.S_ISDIR(path.lstat().st_mode):
            await asyncio.to_thread(remove_tree, path)
        else:
            path.unlink()
        return {}

    async def pack(self, channel: Channel, request: Message) -> Message:
        from tempfile import TemporaryFile

        from toolscore.sandbox.inside import archives

        with TemporaryFile() as archive:
            await asyncio.to_thread(archives.pack, self._root, archive, request["format"])
            size = archive.tell()
            channel.answer({"type": "file", "size": size})
            archive.seek(0)
            await _send(archive, size, channel)
        return {}

    async def unpack(self, channel: Channel, request: Message) -> Message:
        from tempfile import TemporaryFile

        from toolscore.sandbox.inside import archives

        with TemporaryFile() as archive:
            await _receive(channel, archive)
            skipped = await asyncio.to_thread(archives.unpack, archive, self._root, request.get("room"))
            return {"skipped": skipped[:100]}


def _make_writable(folder: Path) -> None:
    if not os.access(folder, os.W_OK | os.X_OK):
        folder.chmod(folder.stat().st_mode | stat.S_IRWXU)


def _entries(folder: Path) -> Iterator[Message]:
    for path in sorted(folder.iterdir()):
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            kind = {stat.S_IFDIR: "folder", stat.S_IFREG: "file", stat.S_IFLNK: "link"}.get(stat.S_IFMT(status.st_mode))
            entry = {"name": path.name, "type": kind or "other", "size": status.st_size if kind == "file" else None}
            if _NOT_UTF8.search(path.name):  # many JSON parsers cannot keep such a name
                entry["encodedName"] = quote(os.fsencode(path.name))
            yield entry


async def _send(file: IO[bytes], size: int, channel: Channel) -> None:
    while size:
        if not (data := file.read(min(size, CHUNK_BYTES))):
            raise OSError(errno.EIO, "It shrank while it was being read")
        size -= len(data)
        await channel.send(data)


async def _receive(channel: Channel, file: IO[bytes]) -> int:
    async for data in channel:
        file.write(data)
    if not channel.has_ended:
        raise ChannelClosed
    file.flush()
    return file.tell()

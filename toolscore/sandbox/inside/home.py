"""The sandbox's side of copying a workspace's home, which has its installed packages, to a fork."""

import asyncio
import contextlib
import os
import stat
from pathlib import Path

from toolscore.sandbox.inside.scanner import list_folder
from toolscore.sandbox.multiplexer import Channel, Message


async def signature(channel: Channel, request: Message) -> Message:
    """Text that changes whenever anything in the home does, apart from the `ignored` paths.

    Every change raises the change time of a file or of its folder, or else the number of entries.
    """
    ignored = {f"{request['home']}/{each}" for each in request["ignored"]}
    entries = ctime_total = 0
    folders = [request["home"]]
    for index, folder in enumerate(folders):
        with contextlib.suppress(OSError):
            for name, (mode, _, _, ctime_ns, _, _) in list_folder(folder).items():
                if (path := f"{folder}/{name}") not in ignored:
                    entries += 1
                    ctime_total += ctime_ns
                    if stat.S_ISDIR(mode):
                        folders.append(path)
        if index % 32 == 0:
            await asyncio.sleep(0)
    return {"signature": f"{entries} {ctime_total}"}


async def relocate(channel: Channel, request: Message) -> Message:
    """Point the scripts that pip installed at this home's Python. Only without a sandbox does a home's path differ."""
    old, new = os.fsencode(request["old_home"]), os.fsencode(request["home"])
    for script in Path(request["home"], "python", "bin").glob("*"):
        if script.is_file() and not script.is_symlink():
            content = script.read_bytes()
            if old in content and b"\0" not in content:
                script.write_bytes(content.replace(old, new))
    return {}

"""The sandbox's side of copying a workspace's home, which has its installed packages, to a fork."""

import asyncio
import contextlib
import hashlib
import os
import stat
from pathlib import Path

from toolscore.sandbox.inside.scanner import list_folder
from toolscore.sandbox.multiplexer import Channel, Message


async def signature(channel: Channel, request: Message) -> Message:
    """A digest that changes whenever anything in the home does, apart from the `ignored` paths."""
    digest = hashlib.sha256()
    ignored = {f"{request['home']}/{each}" for each in request["ignored"]}
    folders = [request["home"]]
    for folder in folders:
        with contextlib.suppress(OSError):
            statuses = {f"{folder}/{name}": status for name, status in list_folder(folder).items()}
            listed = sorted(each for each in statuses.items() if each[0] not in ignored)
            digest.update(ascii(listed).encode())
            folders += [path for path, status in listed if stat.S_ISDIR(status[0])]
        await asyncio.sleep(0)
    return {"signature": digest.hexdigest()}


async def relocate(channel: Channel, request: Message) -> Message:
    """Point the scripts that pip installed at this home's Python. Only without a sandbox does a home's path differ."""
    old, new = os.fsencode(request["old_home"]), os.fsencode(request["home"])
    for script in Path(request["home"], "python", "bin").glob("*"):
        if script.is_file() and not script.is_symlink():
            content = script.read_bytes()
            if old in content and b"\0" not in content:
                script.write_bytes(content.replace(old, new))
    return {}

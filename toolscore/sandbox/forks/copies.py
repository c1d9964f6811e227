"""The two ways to copy a workspace's home to a fork. Both run in sandboxes, because an agent controls its paths."""

import asyncio
import contextlib
import shlex
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from toolscore.common.errors import Failure
from toolscore.sandbox.backends.base import Backend
from toolscore.sandbox.factory import SandboxFactory
from toolscore.sandbox.mounts import Mount
from toolscore.sandbox.multiplexer import Channel, ChannelClosed
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.storage.layers import UNSHARED_FILES
from toolscore.sandbox.workspaces.manager import Workspaces

_CHUNK_BYTES = 256 * 1024
_ERROR_BYTES = 500
_CHANGED_WHILE_READ = 1  # tar's exit status


async def copy_on_disk(factory: SandboxFactory, backend: Backend, source: Path, fork: Path) -> bool:
    """Copy from one workspace's folder to another's, with reflinks if the disk has them. Returns whether it worked."""
    spec = replace(factory.spec, user_mounts=(Mount(source / "home", "/source"),))
    script = f"cp -a --reflink=auto /source/. . && rm -rf {shlex.join(UNSHARED_FILES)}"
    sandbox = await factory.start(backend, spec, fork)
    try:
        with _start(sandbox, ["sh", "-c", script]) as channel:
            return (await asyncio.shield(channel.closed)).get("status") == 0
    finally:
        await factory.release(sandbox)


async def copy_as_archive(workspaces: Workspaces, source: str, fork: str, spool_folder: Path) -> None:
    """The archive waits in a file, so that a fork never needs two of the `maxWorkspaces` places at once."""
    with tempfile.TemporaryFile(dir=spool_folder) as archive:
        async with workspaces.use(source) as sandbox:
            await _pack(sandbox, archive, max_bytes=shutil.disk_usage(spool_folder).free // 2)
            old_home = sandbox.home
        async with workspaces.use(fork) as sandbox:
            await _unpack(sandbox, archive)
            if sandbox.home != old_home:
                with sandbox.multiplexer.open(do="relocate", home=sandbox.home, old_home=old_home) as channel:
                    await asyncio.shield(channel.closed)


def not_copied(sandbox: Sandbox) -> list[str]:
    """The paths in a home that a fork does not get."""
    targets = [PurePosixPath(each.target) for each in sandbox.spec.user_mounts]
    mounts = [str(each.relative_to(sandbox.home)) for each in targets if each.is_relative_to(sandbox.home)]
    return [*sorted(UNSHARED_FILES), *mounts]


async def _pack(sandbox: Sandbox, archive: IO[bytes], max_bytes: int) -> None:
    def write(data: bytes) -> None:
        try:
            archive.write(data)
            if archive.tell() > max_bytes:
                channel.close({"error": "the gateway's disk has too little room for them"})
        except OSError as error:
            channel.close({"error": error.strerror})

    errors = bytearray()
    with _start(sandbox, ["tar", "-cf", "-", *(f"--exclude=./{each}" for each in not_copied(sandbox)), "."]) as channel:
        channel.deliver_to(write, lambda data: errors.extend(data[: _ERROR_BYTES - len(errors)]))
        await _check_exit(channel, errors, allowed=(0, _CHANGED_WHILE_READ))


async def _unpack(sandbox: Sandbox, archive: IO[bytes]) -> None:
    errors = bytearray()
    # The supervisor gives a process only a second to exit once its input ends, so `head` ends tar's input instead.
    with _start(sandbox, ["sh", "-c", f"head -c {archive.tell()} | tar -xpf - --no-same-owner"]) as channel:
        channel.deliver_to(lambda _: None, lambda data: errors.extend(data[: _ERROR_BYTES - len(errors)]))
        archive.seek(0)
        with contextlib.suppress(ChannelClosed):  # the channel's outcome says why
            while data := archive.read(_CHUNK_BYTES):
                await channel.send(data)
        await _check_exit(channel, errors, allowed=(0,))


def _start(sandbox: Sandbox, command: list[str]) -> Channel:
    return sandbox.multiplexer.open(do="start", command=command, cwd=sandbox.home, environment={})


async def _check_exit(channel: Channel, errors: bytearray, allowed: tuple[int, ...]) -> None:
    outcome = await asyncio.shield(channel.closed)
    if outcome.get("status") not in allowed:
        reason = str(outcome.get("error") or errors.decode(errors="replace")).strip()[:_ERROR_BYTES]
        raise Failure(f"The installed packages could not be copied with tar, so no fork was made: {reason}")

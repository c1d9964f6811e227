"""Giving a fork the installed packages of its source, which are all that is in /home/sandbox."""

import asyncio
import contextlib
import shutil
import tempfile
from pathlib import Path, PurePosixPath
from typing import IO

from toolscore.common.errors import Failure
from toolscore.sandbox.multiplexer import Channel, ChannelClosed
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.storage.layers import UNSHARED_FILES
from toolscore.sandbox.storage.threads import in_thread
from toolscore.sandbox.workspaces.manager import Workspaces

_CHUNK_BYTES = 256 * 1024
_ERROR_BYTES = 500
_CHANGED_WHILE_READ = 1  # tar's exit status


class PackageCopier:
    """Shares a home through layers where the back end has overlays, and otherwise copies it."""

    def __init__(self, workspaces: Workspaces, spool_folder: Path) -> None:
        self._workspaces = workspaces
        self._spool_folder = spool_folder

    async def give(self, source: str, fork: str) -> None:
        factory = self._workspaces.sandboxes
        storage = await factory.workspace_storage()
        source_folder, fork_folder = storage.local_folder(source), storage.local_folder(fork)
        backend = await factory.backends.choose_or_fall_back(factory.spec)
        if fork_folder:
            (
                fork_folder / "home"
            ).mkdir()  # or it would take a spare sandbox, whose Python started without the packages
        if source_folder is None or fork_folder is None or not await in_thread(backend.supports_overlays, fork_folder):
            await self._copy(source, fork)
            return
        layers = factory.folders.layers
        if await in_thread(layers.share, source_folder, fork_folder):
            return
        signature = await self._signature(source)
        if not await in_thread(layers.share_copy, source_folder, fork_folder, signature):
            await self._copy(source, fork)
            await self._workspaces.stop(fork)
            await in_thread(layers.keep_copy, source_folder, fork_folder, signature)

    async def _signature(self, owner: str) -> str:
        async with self._workspaces.use(owner) as sandbox:
            with sandbox.multiplexer.open(do="signature", home=sandbox.home, ignored=_not_copied(sandbox)) as channel:
                outcome = await asyncio.shield(channel.closed)
        if not isinstance(signature := outcome.get("signature"), str):
            raise Failure(f"The installed packages could not be listed: {str(outcome.get('error'))[:300]}.")
        return signature[:100]

    async def _copy(self, source: str, fork: str) -> None:
        """The archive waits in a file, so that a fork never needs two of the `maxWorkspaces` places at once."""
        with tempfile.TemporaryFile(dir=self._spool_folder) as archive:
            async with self._workspaces.use(source) as sandbox:
                await _pack(sandbox, archive, max_bytes=shutil.disk_usage(self._spool_folder).free // 2)
                old_home = sandbox.home
            async with self._workspaces.use(fork) as sandbox:
                await _unpack(sandbox, archive)
                if sandbox.home != old_home:
                    await asyncio.shield(
                        sandbox.multiplexer.open(do="relocate", home=sandbox.home, old_home=old_home).closed
                    )


def _not_copied(sandbox: Sandbox) -> list[str]:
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
    with _start(
        sandbox, ["tar", "-cf", "-", *(f"--exclude=./{each}" for each in _not_copied(sandbox)), "."]
    ) as channel:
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

"""Giving a fork the installed packages of its source, which are all that is in /home/sandbox."""

import asyncio
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.common.paths import remove_tree
from toolscore.common.tasks import mark_seen
from toolscore.common.threads import in_thread
from toolscore.sandbox.backends.base import Backend
from toolscore.sandbox.forks.copies import copy_as_archive, copy_on_disk, not_copied
from toolscore.sandbox.storage import locks
from toolscore.sandbox.storage.layers import MAX_LAYERS
from toolscore.sandbox.workspaces.manager import Workspaces


class PackageCopier:
    """Shares a home through layers where the back end has overlays, and otherwise copies it."""

    def __init__(self, workspaces: Workspaces, spool_folder: Path) -> None:
        self._workspaces = workspaces
        self._factory = workspaces.sandboxes
        self._layers = workspaces.folders.layers
        self._spool_folder = spool_folder

    async def give(self, source: str, fork: str) -> None:
        storage = await self._factory.workspace_storage()
        source_folder, fork_folder = storage.local_folder(source), storage.local_folder(fork)
        if source_folder is None or fork_folder is None:
            await copy_as_archive(self._workspaces, source, fork, self._spool_folder)
            return
        (fork_folder / "home").mkdir()  # or it would take a spare sandbox, whose Python started without the packages
        backend = await self._factory.backends.choose_or_fall_back(self._factory.spec)
        has_overlays = await in_thread(backend.supports_overlays, fork_folder)
        signature = None
        if has_overlays:
            if await in_thread(self._layers.share, source_folder, fork_folder):
                return
            copy_signature = await in_thread(self._layers.share_copy, source_folder, fork_folder)
            signature = await self._signature(source, meanwhile_start=fork if copy_signature else None)
            if signature == copy_signature:
                return
            await self._workspaces.stop(fork)
            self._layers.unshare(fork_folder)
        lower_layers = await self._copy_on_disk(backend, source_folder, fork_folder, has_overlays=has_overlays)
        if lower_layers is None:
            await copy_as_archive(self._workspaces, source, fork, self._spool_folder)
        if signature is not None:
            await self._workspaces.stop(fork)
            await in_thread(self._layers.keep_copy, source_folder, fork_folder, lower_layers or [], signature)

    async def _signature(self, source: str, meanwhile_start: str | None) -> str:
        """The earlier copy is usually still good, so a fork that has been given it starts while that is checked."""
        asking = asyncio.create_task(self.ask_for_signature(source))
        asking.add_done_callback(mark_seen)
        try:
            if meanwhile_start:
                async with self._workspaces.use(meanwhile_start):
                    pass
            return await asking
        finally:
            asking.cancel()

    async def ask_for_signature(self, owner: str) -> str:
        async with self._workspaces.use(owner) as sandbox:
            with sandbox.multiplexer.open(do="signature", home=sandbox.home, ignored=not_copied(sandbox)) as channel:
                outcome = await asyncio.shield(channel.closed)
        if not isinstance(signature := outcome.get("signature"), str):
            raise Failure(f"The installed packages could not be listed: {str(outcome.get('error'))[:300]}.")
        return signature[:100]

    async def _copy_on_disk(
        self, backend: Backend, source: Path, fork: Path, *, has_overlays: bool
    ) -> list[Path] | None:
        """Copy only the source's own folder. Returns the layers that belong underneath, or None if that failed."""
        if not (backend.confines and (source / "home").exists()):
            return None
        descriptor = await in_thread(locks.lock, source, exclusive=False)  # so that its home does not become a layer
        try:
            layers = self._layers.of(source)
            if layers and (not has_overlays or len(layers) >= MAX_LAYERS):
                return None
            if await copy_on_disk(self._factory, backend, source, fork):
                return layers
        finally:
            locks.unlock(descriptor)
        await in_thread(remove_tree, fork / "home")  # a file may have vanished meanwhile, which tar can bear
        (fork / "home").mkdir()
        return None

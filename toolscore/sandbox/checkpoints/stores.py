"""Finding the store that has a workspace's checkpoints."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from toolscore.common.errors import Failure, Outage
from toolscore.common.sql.engine import Engine
from toolscore.common.threads import in_thread
from toolscore.sandbox.factory import SandboxFactory
from toolscore.store.checkpoints import FILE_NAME, CheckpointStore

_FOLDER_NAME = "checkpoints"


class CheckpointStores:
    """Opens the store of a workspace's checkpoints, which no sandbox can see.

    A workspace on the gateway's disk has a file beside its folders. Any other uses the gateway's own database, which
    every replica can reach.
    """

    def __init__(self, sandboxes: SandboxFactory, database: Engine) -> None:
        self._sandboxes = sandboxes
        self._database = database

    async def open(self, owner: str) -> CheckpointStore:
        """Create it if need be. The workspace must be running, so that its folder is not being removed."""
        folder = await self._folder_of(owner)
        if folder is None:
            return CheckpointStore(self._database, owner)
        try:
            return await in_thread(CheckpointStore.in_folder, folder / _FOLDER_NAME)
        except OSError as error:
            raise Failure(f"The store of checkpoints cannot be opened: {error.strerror}.") from None

    @contextlib.asynccontextmanager
    async def open_existing(self, owner: str) -> AsyncIterator[CheckpointStore | None]:
        """This makes nothing, because the workspace's folder may be being removed."""
        folder = await self._folder_of(owner)
        if folder is None:
            yield CheckpointStore(self._database, owner)
        elif store := await in_thread(_open_if_present, folder / _FOLDER_NAME):
            try:
                yield store
            finally:
                await close_store(store)
        else:
            yield None

    async def delete(self, owner: str) -> None:
        """A store with a file of its own needs nothing, because it is deleted with the workspace's folder."""
        if await self._folder_of(owner) is None:
            await in_thread(CheckpointStore(self._database, owner).clear)

    async def _folder_of(self, owner: str) -> Path | None:
        storage = await self._sandboxes.workspace_storage()
        return storage.local_folder(owner)


async def close_store(store: CheckpointStore) -> None:
    """In a thread, because SQLite first writes its log out to the disk."""
    await asyncio.shield(in_thread(store.close))


def _open_if_present(folder: Path) -> CheckpointStore | None:
    try:
        return CheckpointStore.in_folder(folder, create=False) if _is_present(folder) else None
    except Outage:
        if _is_present(folder):
            raise
        return None


def _is_present(folder: Path) -> bool:
    """An empty file is still being created."""
    try:
        return (folder / FILE_NAME).stat().st_size > 0
    except FileNotFoundError:
        return False

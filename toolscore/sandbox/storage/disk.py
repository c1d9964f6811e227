"""Which workspaces exist, whether or not this gateway is running them."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from toolscore.common.errors import Failure, Outage
from toolscore.sandbox.storage.base import WorkspaceInUse
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.store.placements import WorkspacePlacements


class DiskStorage:
    """In this home; and with `places`, in those of the other replicas."""

    def __init__(
        self, storage: WorkspaceFolders, places: WorkspacePlacements | None, folder_of: Callable[[str], Path]
    ) -> None:
        self._storage = storage
        self._places = places
        self._folder_of = folder_of

    async def listed(self, owner: str | None = None) -> dict[str, bool]:
        own = self._storage.owners() if owner is None else [owner] * self._storage.folder(owner).exists()
        found = dict.fromkeys(own, False)
        if self._places and not (owner and found):
            found |= await asyncio.to_thread(self._places.on_disks, owner)
        return found

    async def create(self, owner: str) -> bool:
        await self.claim(owner, is_running=False)
        return self._storage.create(owner)

    async def remove(self, owner: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if not await asyncio.to_thread(self._storage.remove, self._folder_of(owner)):
                raise WorkspaceInUse("Another gateway on this home is using that workspace. Stop it, and try again.")
        if self._places:
            await asyncio.to_thread(self._places.release, owner)

    async def claim(self, owner: str, *, is_running: bool) -> None:
        """Refused if another disk has its files: an empty folder here would pass for their loss."""
        try:
            places = self._places
            if places and not await asyncio.to_thread(places.claim, owner, is_running=is_running):
                raise Failure(
                    "This workspace's files are with a replica that cannot serve them just now. Try again when it is "
                    "back, or use another workspace. If it is gone for good: `toolscore workspaces remove`."
                )
        except Outage:
            if not self._folder_of(owner).exists():
                raise Failure(
                    "No workspace can be made while the gateway's database is down. Try again later."
                ) from None

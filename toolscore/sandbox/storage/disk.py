"""Storage on the gateway's own disk."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from toolscore.common.errors import Failure, Outage
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.sandbox.storage.base import WorkspaceInUse
from toolscore.sandbox.storage.folders import LockedFolder, WorkspaceFolders
from toolscore.store.placements import WorkspacePlacements


class DiskStorage:
    """Keeps files in the home folder. With `placements`, it also knows the workspaces on other replicas' disks.

    `project_of` gives the user's own folder that a workspace works in, if it has one.
    """

    def __init__(
        self,
        folders: WorkspaceFolders,
        placements: WorkspacePlacements | None,
        project_of: Callable[[str], Path | None],
    ) -> None:
        self._folders = folders
        self._placements = placements
        self._project_of = project_of
        self._has_removed_leftovers = False

    def folder_of(self, owner: str) -> Path:
        project = self._project_of(owner)
        return self._folders.project_folder(project) if project else self._folders.folder(owner)

    def is_unused(self, owner: str) -> bool:
        """Whether the workspace has no files that a sandbox would have to mount."""
        return not self._project_of(owner) and not (self.folder_of(owner) / "home").exists()

    async def states(self, owner: str | None = None) -> dict[str, bool]:
        if owner is None:
            states = dict.fromkeys(self._folders.owners(), False)
        elif self._folders.folder(owner).exists():
            return {owner: False}
        else:
            states = {}
        if self._placements:
            states |= await asyncio.to_thread(self._placements.on_disks, owner)
        return states

    async def create(self, owner: str) -> bool:
        await self.claim(owner, is_running=False)
        return self._folders.create(owner)

    async def remove(self, owner: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if not await asyncio.to_thread(self._folders.remove, self.folder_of(owner)):
                raise WorkspaceInUse("Another gateway on this home is using that workspace. Stop it, and try again.")
        if self._placements:
            await asyncio.to_thread(self._placements.release, owner)

    async def claim(self, owner: str, *, is_running: bool) -> None:
        """This refuses if another disk has the files, because an empty folder here would look as if they were lost."""
        if self._placements is None:
            return
        try:
            is_here = await asyncio.to_thread(self._placements.claim, owner, is_running=is_running)
        except Outage:
            if self.folder_of(owner).exists():
                return
            raise Failure("No workspace can be made while the gateway's database is down. Try again later.") from None
        if not is_here:
            raise Failure(
                "This workspace's files are with a replica that cannot serve them just now. Try again when it is "
                "back, or use another workspace. If it is gone for good: `toolscore workspaces remove`."
            )

    async def lease_workspace(self, owner: str) -> "DiskLease":
        project = self._project_of(owner)
        locked = await self._lock(self.folder_of(owner), project)
        return DiskLease(self, locked, owner=owner, project=project)

    async def lease_private(self, folder: Path | None) -> "DiskLease":
        return DiskLease(self, await self._lock(folder))

    async def sweep(self) -> None:
        """Nothing on disk expires. What killed gateways left behind is removed before the first lease."""

    async def _lock(self, folder: Path | None, project: Path | None = None) -> LockedFolder:
        if not self._has_removed_leftovers:
            self._has_removed_leftovers = True
            await asyncio.to_thread(self._folders.remove_leftovers)
        locking = asyncio.ensure_future(asyncio.to_thread(self._folders.lock, folder, project))
        try:
            return await asyncio.shield(locking)
        except asyncio.CancelledError:
            await asyncio.wait([locking])  # a thread cannot be cancelled, so its work has to be undone
            if not locking.exception():
                await asyncio.to_thread(locking.result().unlock)
            raise


class DiskLease:
    """One sandbox's hold on a folder in the home."""

    def __init__(
        self, storage: DiskStorage, locked: LockedFolder, *, owner: str | None = None, project: Path | None = None
    ) -> None:
        self._storage = storage
        self._locked = locked
        self._owner = owner
        self._project = project

    @property
    def folders(self) -> SandboxFolders:
        return SandboxFolders(
            files=self._project or self._locked.files,
            home=self._locked.home,
            scratch=self._locked.scratch,
            is_project=self._project is not None,
            owner=self._owner,
        )

    def assign_to(self, owner: str) -> bool:
        if not self._locked.move_to(self._storage.folder_of(owner)):
            return False
        self._owner = owner
        return True

    async def release(self) -> None:
        await asyncio.to_thread(self._locked.unlock)
        with contextlib.suppress(Failure):  # the workspace's next start corrects its state
            if self._owner and self._storage.folder_of(self._owner).exists():
                await self._storage.claim(self._owner, is_running=False)

"""Storage on the gateway's own disk."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from toolscore.common.errors import Failure, Outage
from toolscore.common.threads import in_thread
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

    def local_folder(self, owner: str) -> Path:
        return self.folder_of(owner)

    async def states(self, owner: str | None = None) -> dict[str, bool]:
        if owner is None:
            states = dict.fromkeys(await in_thread(self._folders.owners), False)
        elif self._folders.is_unfinished(self._folders.folder(owner)):
            return {}
        elif self._folders.folder(owner).exists():
            return {owner: False}
        else:
            states = {}
        if self._placements:
            states |= await asyncio.to_thread(self._placements.on_disks, owner)
        unfinished = set(await in_thread(self._folders.unfinished_owners)) if owner is None else set()
        return {each: is_running for each, is_running in states.items() if each not in unfinished}

    async def create(self, owner: str) -> bool:
        await self.claim(owner, is_running=False)
        folder = self._folders.folder(owner)
        creating = asyncio.ensure_future(in_thread(self._folders.create, folder))  # which may wait for a lock
        try:
            return await asyncio.shield(creating)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                if await creating:
                    await in_thread(self._folders.remove, folder)
            raise
        except OSError as error:
            raise Failure(f"The workspace could not be made: {error.strerror}.") from None

    async def finish(self, owner: str) -> None:
        self._folders.finish(self._folders.folder(owner))

    async def remove(self, owner: str) -> None:
        if not await in_thread(self._folders.remove, self.folder_of(owner)):
            raise WorkspaceInUse("Another gateway on this home is using that workspace. Stop it, and try again.")
        await self._release_placement(owner)

    async def remove_if_abandoned(self, owner: str) -> None:
        folder = self._folders.folder(owner)
        if not self._folders.is_unfinished(folder):
            return
        with contextlib.suppress(FileNotFoundError):  # it has just been finished or removed
            if not await in_thread(self._folders.remove_if_abandoned, folder):
                raise WorkspaceInUse("Another gateway on this home is still making that workspace. Try again soon.")
            await self._release_placement(owner)

    async def flatten_unless(self, supports_overlays: Callable[[Path], bool], owner: str) -> None:
        """Give a workspace its own copy of the packages that it shares with forks, if its back end needs that."""
        folder, layers = self.folder_of(owner), self._folders.layers
        try:
            if layers.of(folder) and not await in_thread(supports_overlays, folder):
                await in_thread(layers.flatten, folder)
        except OSError as error:
            raise Failure(f"The workspace's packages could not be copied for this back end: {error}") from None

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
        """Nothing on disk expires. This removes, once, what killed gateways left behind."""
        if self._has_removed_leftovers:
            return
        self._has_removed_leftovers = True
        with contextlib.suppress(OSError):
            await in_thread(self._folders.remove_leftovers)
        for owner in self._folders.unfinished_owners():
            with contextlib.suppress(OSError, Failure):
                await self.remove_if_abandoned(owner)

    async def _release_placement(self, owner: str) -> None:
        if self._placements:
            await asyncio.to_thread(self._placements.release, owner)

    async def _lock(self, folder: Path | None, project: Path | None = None) -> LockedFolder:
        await self.sweep()
        locking = asyncio.ensure_future(in_thread(self._folders.lock, folder, project))
        try:
            return await asyncio.shield(locking)
        except asyncio.CancelledError:
            await asyncio.wait([locking])  # a thread cannot be cancelled, so its work has to be undone
            if not locking.exception():
                await in_thread(locking.result().unlock)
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
            home_layers=self._locked.home_layers,
        )

    def assign_to(self, owner: str) -> bool:
        if not self._locked.move_to(self._storage.folder_of(owner)):
            return False
        self._owner = owner
        return True

    async def release(self) -> None:
        await in_thread(self._locked.unlock)
        with contextlib.suppress(Failure):  # the workspace's next start corrects its state
            if self._owner and self._storage.folder_of(self._owner).exists():
                await self._storage.claim(self._owner, is_running=False)

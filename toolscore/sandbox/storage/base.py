"""What every kind of storage provides. A workspace is identified by its `owner`, which is `AGENT/NAME`."""

from pathlib import Path
from typing import Protocol

from toolscore.common.errors import Failure
from toolscore.sandbox.mounts import SandboxFolders


class WorkspaceInUse(Failure):
    """A workspace cannot be created because it exists, or cannot be removed because another gateway is using it."""


class FolderLease(Protocol):
    """One sandbox's hold on its folders, from before it starts until after it has stopped."""

    @property
    def folders(self) -> SandboxFolders: ...

    def assign_to(self, owner: str) -> bool:
        """Turn a spare sandbox's temporary folders into this workspace's. Returns False if that is not possible."""

    async def release(self) -> None: ...


class Storage(Protocol):
    """Holds the files of sandboxes, and knows which workspaces exist, whether or not this gateway runs them."""

    async def states(self, owner: str | None = None) -> dict[str, bool]:
        """Whether each workspace is known to be running. With an `owner`, only that one is listed, if it exists."""

    async def create(self, owner: str) -> bool:
        """Create an empty workspace that is *unfinished*, and so not listed. Returns False if it exists already."""

    async def finish(self, owner: str) -> None:
        """The workspace has all of its first files."""

    async def remove_if_abandoned(self, owner: str) -> None:
        """Remove the workspace if it is unfinished. Call this only if this gateway is not creating it."""

    def local_folder(self, owner: str) -> Path | None:
        """The workspace's folder in the gateway's home, if that is where it is kept."""

    async def remove(self, owner: str) -> None: ...

    async def claim(self, owner: str, *, is_running: bool) -> None:
        """Tell other replicas that the workspace's files are here. Raises `Failure` if they are somewhere else."""

    async def lease_workspace(self, owner: str) -> FolderLease: ...

    async def lease_private(self, folder: Path | None) -> FolderLease:
        """Lease folders for a sandbox that serves no workspace.

        The files are kept in `folder` if there is one and this storage can reach it. Otherwise they are temporary.
        """

    async def sweep(self) -> None:
        """Delete whatever has expired. This is called every few seconds."""

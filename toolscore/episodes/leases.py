"""Making sure that each temporary workspace is removed in the end, even if its gateway is killed."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from toolscore.common.owners import agent_of
from toolscore.episodes.errors import ENDED
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.temporary_workspaces import TemporaryWorkspace, TemporaryWorkspaceStore


def checks_owner(episode_owner: str, episode_id: str) -> str:
    """The hidden fork in which an episode's checks run."""
    return f"{agent_of(episode_owner)}/.checks-{episode_id}"


class Leases:
    """A lease is a temporary workspace's row in the store. It lasts for `seconds`, unless a gateway renews it.

    With replicas, asking `is_served_here` also gives this replica a workspace that none is serving.
    """

    def __init__(
        self,
        store: TemporaryWorkspaceStore,
        workspaces: Workspaces,
        source: str,
        is_served_here: Callable[[str], Awaitable[bool]],
        on_episode_end: Callable[[str], Awaitable[None]],
    ) -> None:
        self.is_served_here = is_served_here
        self._source = source
        self._on_episode_end = on_episode_end
        self._store = store
        self._workspaces = workspaces

    @property
    def seconds(self) -> float:
        return self._workspaces.sandboxes.manifest.settings.episodes.idle_timeout

    async def begin(self, workspace: TemporaryWorkspace) -> None:
        await asyncio.to_thread(self._store.add, workspace, self._source, self.seconds)
        await self.is_served_here(workspace.owner)

    async def find(self, id: str) -> TemporaryWorkspace | None:
        return await asyncio.to_thread(self._store.find, id, self._source)

    async def renew(self, owners: Collection[str]) -> None:
        if owners:
            await asyncio.to_thread(self._store.renew, owners, self.seconds)

    async def end(self, workspace: TemporaryWorkspace, *, keeps_files: bool = False) -> None:
        """Remove the workspace. If that fails, the lease stays, and is tried again once it has expired."""
        owner, fork = workspace.owner, checks_owner(workspace.owner, workspace.id)
        if workspace.episode is None:
            await self._workspaces.remove(owner)
        else:
            await (self._workspaces.stop(owner) if keeps_files else self._workspaces.retire(owner, ENDED))
            if await self._workspaces.states(fork):  # its gateway was killed during the checks
                await self._workspaces.remove(fork)
            await self._on_episode_end(owner)
        await asyncio.to_thread(self._store.remove, workspace.id, [owner, fork])

    async def expired(self) -> list[TemporaryWorkspace]:
        expired = await asyncio.to_thread(self._store.expired, self._source)
        return [each for each in expired if await self.is_served_here(each.owner)]

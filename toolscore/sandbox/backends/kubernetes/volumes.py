"""In a cluster, a workspace exists for as long as its volume claim does."""

import asyncio

from toolscore.common.errors import Failure
from toolscore.sandbox.backends.kubernetes import objects, status
from toolscore.sandbox.backends.kubernetes.api import ApiObject, Kind, KubernetesApi, is_being_deleted
from toolscore.sandbox.spec import SandboxSpec

LEAVING_SECONDS = 60.0


class ClusterStorage:
    def __init__(self, api: KubernetesApi, spec: SandboxSpec) -> None:
        self._api = api
        self._plan = spec

    async def listed(self, owner: str | None = None) -> dict[str, bool]:
        claims, pods = await asyncio.gather(self._present("claim", owner), self._present("pod", owner))
        return {each: each in pods and status.phase(pods[each]) == "Running" for each in claims}

    async def create(self, owner: str) -> bool:
        deadline = asyncio.get_running_loop().time() + LEAVING_SECONDS
        while True:
            if (claim := await self._api.get("claim", objects.name_of(owner))) is None:
                if await self._api.create("claim", objects.claim_for(owner, self._plan)):
                    return True
            elif not is_being_deleted(claim):
                return False
            if asyncio.get_running_loop().time() > deadline:
                reason = "the last one of this name is still being deleted" if claim else "the cluster is busy"
                raise Failure(f"The workspace's volume cannot be made yet: {reason}. Try again later.")
            await asyncio.sleep(0.2)

    async def remove(self, owner: str) -> None:
        await self._api.delete("claim", objects.name_of(owner))
        await self._api.delete("pod", objects.name_of(owner))

    async def _present(self, kind: Kind, owner: str | None) -> dict[str, ApiObject]:
        found = [await self._api.get(kind, objects.name_of(owner))] if owner else await self._api.listed(kind)
        return {
            each["metadata"]["annotations"][objects.OWNER]: each
            for each in found
            if each and not is_being_deleted(each)
        }

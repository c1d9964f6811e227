"""Making sandboxes as the manifest says, and keeping spares ready."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from toolscore.common.egress.rules import EgressRules
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.manifest.loader import Manifest
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import Backend
from toolscore.sandbox.backends.selector import BackendSelector
from toolscore.sandbox.mounts import HOME, WORKSPACE, SandboxFolders
from toolscore.sandbox.package_indexes import PackageIndexes, read_indexes
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.spec import SandboxSpec, egress_rules, workspace_spec
from toolscore.sandbox.storage.base import Register
from toolscore.sandbox.storage.disk import DiskStorage
from toolscore.sandbox.storage.folders import LockedFolder, WorkspaceFolders
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE, Home
from toolscore.store.placements import WorkspacePlacements

if TYPE_CHECKING:
    from toolscore.sandbox.backends.kubernetes.attachment import PodAttachment
    from toolscore.sandbox.backends.kubernetes.backend import KubernetesBackend

logger = logging.getLogger("toolscore")

TIDY_SECONDS = 10.0
REFILL_SECONDS = 0.3  # so that making the next spare does not slow the first call on this one


@dataclass(eq=False)
class SandboxLease:
    sandbox: Sandbox
    tenancy: LockedFolder | None  # a pod has none
    owner: str | None = None


class SandboxFactory:
    manifest: Manifest

    def __init__(self, home: Home, reaper: Reaper, places: WorkspacePlacements | None) -> None:
        self.folders = WorkspaceFolders(home)
        self.backends = BackendSelector(home, reaper)
        self._disks = DiskStorage(self.folders, places, self._folder_of)
        self._gateway_ports: set[int] = set()
        self.leases: set[SandboxLease] = set()
        self._warm_up: Callable[[Sandbox], None] | None = None
        self._spares: list[asyncio.Task[SandboxLease | None]] = []
        self._background = Background()
        self._has_swept = False

    def configure(self, manifest: Manifest, warm_up: Callable[[Sandbox], None] | None) -> None:
        """Spares are kept only if there is something to `warm_up` in them."""
        self.manifest, self._warm_up = manifest, warm_up
        self.backends.search_path = manifest.trust.search_path(os.environ.get("PATH", os.defpath))
        earlier = vars(self).pop("spec", None)
        for lease in self.leases:
            lease.sandbox.apply_egress_rules()
        if self._spares and (earlier != self.spec or not warm_up or len(self._spares) > manifest.sandbox.spares):
            self._background.spawn(self._discard(self._spares))
            self._spares = []
        self._refill(0)

    @cached_property
    def indexes(self) -> PackageIndexes:
        return read_indexes(self.backends.search_path)

    @cached_property
    def spec(self) -> SandboxSpec:
        return workspace_spec(self.manifest, self.indexes)

    def note_gateway_port(self, port: int) -> None:
        self._gateway_ports.add(port)

    def rules(self) -> EgressRules:
        return replace(egress_rules(self.manifest, self.indexes), gateway_ports=frozenset(self._gateway_ports))

    @property
    def workspaces_are_remote(self) -> bool:
        return self.manifest.sandbox.backend == "kubernetes"

    def project_of(self, owner: str) -> Path | None:
        return self.manifest.project if owner == f"{DEFAULT_AGENT}/{DEFAULT_WORKSPACE}" else None

    async def workspace_storage(self) -> Register:
        return (await self._cluster()).volumes(self.spec) if self.workspaces_are_remote else self._disks

    async def sweep_periodically(self) -> None:
        """Pods end by themselves once no gateway has used them for long, and then wait to be deleted."""
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            with contextlib.suppress(Failure):  # calls report it
                if self.workspaces_are_remote:
                    await (await self._cluster()).sweep()

    async def for_workspace(self, owner: str) -> SandboxLease:
        if self.workspaces_are_remote:
            lease = await self._in_pod(await self._cluster(), self.spec, owner)
        else:
            await self._disks.claim(owner, is_running=True)
            try:
                lease = await self._in_folder(self._folder_of(owner), self.project_of(owner))
            except BaseException:
                with contextlib.suppress(Failure):
                    await self._disks.claim(owner, is_running=False)
                raise
        lease.owner = owner
        return lease

    async def _in_folder(self, folder: Path, project: Path | None) -> SandboxLease:
        if self._spares and self._spares[0].done() and not project and not (folder / "home").exists():
            spare = self._spares.pop(0).result()
            self._refill(REFILL_SECONDS)
            if spare and spare.tenancy and spare.sandbox.is_running and spare.tenancy.become(folder):
                spare.sandbox.folders = spare.tenancy.folders
                return spare
            if spare:
                await self.release(spare)
        spec = self.spec
        return await self.lease(await self.backends.choose_or_stand_in(spec), spec, folder, project)

    async def lease(
        self, backend: Backend, spec: SandboxSpec, folder: Path | None, project: Path | None = None
    ) -> SandboxLease:
        """With no folder, the sandbox's files go with it. So they do in a pod."""
        if backend.name == "kubernetes":
            return await self._in_pod(backend, spec, None)
        if not self._has_swept:
            self._has_swept = True
            await asyncio.to_thread(self.folders.sweep)
        occupying = asyncio.ensure_future(asyncio.to_thread(self.folders.occupy, folder, project))
        try:
            tenancy = await asyncio.shield(occupying)
            lease = SandboxLease(Sandbox(backend, spec, tenancy.folders, self.rules), tenancy)
            await lease.sandbox.start()
        except BaseException as error:
            await asyncio.wait([occupying])
            if not occupying.exception():
                await asyncio.to_thread(occupying.result().end)
            if isinstance(error, OSError):
                raise Failure(f"The sandbox could not be started: {error}") from None
            raise
        self.leases.add(lease)
        return lease

    async def release(self, lease: SandboxLease, cause: str = "was stopped") -> None:
        async def end() -> None:
            is_retired = lease.tenancy is None and await lease.sandbox.retire()
            await lease.sandbox.stop(cause)
            with contextlib.suppress(Failure):  # a later sweep or start sets it right
                if lease.tenancy:
                    await asyncio.to_thread(lease.tenancy.end)
                    if lease.owner and self._folder_of(lease.owner).exists():
                        await self._disks.claim(lease.owner, is_running=False)
                elif is_retired:
                    await cast("PodAttachment", lease.sandbox.process).delete_pod()

        if lease in self.leases:
            self.leases.discard(lease)
            await asyncio.shield(self._background.spawn(end()))

    def detach_all(self) -> None:
        """Before the servers are stopped, so that those in pods are not."""
        for lease in self.leases:
            if lease.sandbox.outlives_gateway:
                lease.sandbox.multiplexer.end(
                    {"error": "the gateway was stopped. The work goes on in the workspace's pod"}
                )

    async def close(self) -> None:
        spares, self._spares, self._warm_up = self._spares, [], None
        await self._discard(spares)
        await asyncio.gather(*map(self.release, list(self.leases)))
        await self._background.wait()
        await self.backends.close()

    def _folder_of(self, owner: str) -> Path:
        project = self.project_of(owner)
        return self.folders.project_folder(project) if project else self.folders.folder(owner)

    async def _cluster(self) -> "KubernetesBackend":
        return cast("KubernetesBackend", await self.backends.choose(self.spec))

    async def _in_pod(self, backend: Backend, spec: SandboxSpec, owner: str | None) -> SandboxLease:
        if spec.user_mounts or self.manifest.project:
            raise Failure("A pod cannot see this machine's folders. Drop sandbox.mounts and --workspace-dir.")
        folders = SandboxFolders(Path(WORKSPACE), Path(HOME), Path("/tmp"), volume=owner)
        lease = SandboxLease(Sandbox(backend, spec, folders, self.rules), None)
        await lease.sandbox.start()
        self.leases.add(lease)
        return lease

    def _refill(self, delay: float) -> None:
        while self._warm_up and len(self._spares) < self.manifest.sandbox.spares:
            self._spares.append(asyncio.create_task(self._make_spare(delay, self._warm_up)))

    async def _make_spare(self, delay: float, warm_up: Callable[[Sandbox], None]) -> SandboxLease | None:
        await asyncio.sleep(delay)
        try:
            # Only bubblewrap's mounts are known to follow a folder that is renamed.
            if (backend := await self.backends.choose(self.spec)).name != "bubblewrap":
                return None
            spare = await self.lease(backend, self.spec, None)
        except Failure as error:  # the first call says so
            logger.debug("No spare sandbox: %s", error)
            return None
        warm_up(spare.sandbox)
        return spare

    async def _discard(self, spares: list[asyncio.Task[SandboxLease | None]]) -> None:
        for task in spares:
            task.cancel()
        for spare in await asyncio.gather(*spares, return_exceptions=True):
            if isinstance(spare, SandboxLease):
                await self.release(spare)

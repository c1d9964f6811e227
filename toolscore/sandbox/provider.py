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

from toolscore.common.egress.rules import Rules
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.manifest.loading import Manifest
from toolscore.sandbox.backends import Backends
from toolscore.sandbox.host import Reaper
from toolscore.sandbox.indexes import Indexes, read_indexes
from toolscore.sandbox.plan import HOME, WORKSPACE, Backend, Folders, Plan
from toolscore.sandbox.planning import make_plan, make_rules
from toolscore.sandbox.register import OnDisks, Register
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.storage import Storage, Tenancy
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE, Home
from toolscore.store.places import Places

if TYPE_CHECKING:
    from toolscore.sandbox.kubernetes.attachment import Attachment
    from toolscore.sandbox.kubernetes.backend import Kubernetes

logger = logging.getLogger("toolscore")

TIDY_SECONDS = 10.0
REFILL_SECONDS = 0.3  # so that making the next spare does not slow the first call on this one


@dataclass(eq=False)
class Lease:
    sandbox: Sandbox
    tenancy: Tenancy | None  # a pod has none
    owner: str | None = None


class SandboxFactory:
    manifest: Manifest

    def __init__(self, home: Home, reaper: Reaper, places: Places | None) -> None:
        self.storage = Storage(home)
        self.backends = Backends(home, reaper)
        self._disks = OnDisks(self.storage, places, self._folder_of)
        self._gateway_ports: set[int] = set()
        self.leases: set[Lease] = set()
        self._warm_up: Callable[[Sandbox], None] | None = None
        self._spares: list[asyncio.Task[Lease | None]] = []
        self._background = Background()
        self._has_swept = False

    def configure(self, manifest: Manifest, warm_up: Callable[[Sandbox], None] | None) -> None:
        """Spares are kept only if there is something to `warm_up` in them."""
        self.manifest, self._warm_up = manifest, warm_up
        self.backends.search_path = manifest.exposure.search_path(os.environ.get("PATH", os.defpath))
        earlier = vars(self).pop("plan", None)
        for lease in self.leases:
            lease.sandbox.follow_rules()
        if self._spares and (earlier != self.plan or not warm_up or len(self._spares) > manifest.sandbox.spares):
            self._background.spawn(self._discard(self._spares))
            self._spares = []
        self._refill(0)

    @cached_property
    def indexes(self) -> Indexes:
        return read_indexes(self.backends.search_path)

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.manifest, self.indexes)

    def note_gateway_port(self, port: int) -> None:
        self._gateway_ports.add(port)

    def rules(self) -> Rules:
        return replace(make_rules(self.manifest, self.indexes), gateway_ports=frozenset(self._gateway_ports))

    @property
    def has_pods(self) -> bool:
        return self.manifest.sandbox.backend == "kubernetes"

    def project_of(self, owner: str) -> Path | None:
        return self.manifest.project if owner == f"{DEFAULT_AGENT}/{DEFAULT_WORKSPACE}" else None

    async def register(self) -> Register:
        return (await self._cluster()).volumes(self.plan) if self.has_pods else self._disks

    async def keep_tidy(self) -> None:
        """Pods end by themselves once no gateway has used them for long, and then wait to be deleted."""
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            with contextlib.suppress(Failure):  # calls report it
                if self.has_pods:
                    await (await self._cluster()).sweep()

    async def for_workspace(self, owner: str) -> Lease:
        if self.has_pods:
            lease = await self._in_pod(await self._cluster(), self.plan, owner)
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

    async def _in_folder(self, folder: Path, project: Path | None) -> Lease:
        if self._spares and self._spares[0].done() and not project and not (folder / "home").exists():
            spare = self._spares.pop(0).result()
            self._refill(REFILL_SECONDS)
            if spare and spare.tenancy and spare.sandbox.is_running and spare.tenancy.become(folder):
                spare.sandbox.folders = spare.tenancy.folders
                return spare
            if spare:
                await self.release(spare)
        plan = self.plan
        return await self.lease(await self.backends.choose_or_stand_in(plan), plan, folder, project)

    async def lease(self, backend: Backend, plan: Plan, folder: Path | None, project: Path | None = None) -> Lease:
        """With no folder, the sandbox's files go with it. So they do in a pod."""
        if backend.name == "kubernetes":
            return await self._in_pod(backend, plan, None)
        if not self._has_swept:
            self._has_swept = True
            await asyncio.to_thread(self.storage.sweep)
        occupying = asyncio.ensure_future(asyncio.to_thread(self.storage.occupy, folder, project))
        try:
            tenancy = await asyncio.shield(occupying)
            lease = Lease(Sandbox(backend, plan, tenancy.folders, self.rules), tenancy)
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

    async def release(self, lease: Lease, cause: str = "was stopped") -> None:
        async def end() -> None:
            is_retired = lease.tenancy is None and await lease.sandbox.retire()
            await lease.sandbox.stop(cause)
            with contextlib.suppress(Failure):  # a later sweep or start sets it right
                if lease.tenancy:
                    await asyncio.to_thread(lease.tenancy.end)
                    if lease.owner and self._folder_of(lease.owner).exists():
                        await self._disks.claim(lease.owner, is_running=False)
                elif is_retired:
                    await cast("Attachment", lease.sandbox.process).delete_pod()

        if lease in self.leases:
            self.leases.discard(lease)
            await asyncio.shield(self._background.spawn(end()))

    def leave_pods(self) -> None:
        """Before the servers are stopped, so that those in pods are not."""
        for lease in self.leases:
            if lease.sandbox.outlives_gateway:
                lease.sandbox.link.end({"error": "the gateway was stopped. The work goes on in the workspace's pod"})

    async def close(self) -> None:
        spares, self._spares, self._warm_up = self._spares, [], None
        await self._discard(spares)
        await asyncio.gather(*map(self.release, list(self.leases)))
        await self._background.wait()
        await self.backends.close()

    def _folder_of(self, owner: str) -> Path:
        project = self.project_of(owner)
        return self.storage.project_folder(project) if project else self.storage.folder(owner)

    async def _cluster(self) -> "Kubernetes":
        return cast("Kubernetes", await self.backends.choose(self.plan))

    async def _in_pod(self, backend: Backend, plan: Plan, owner: str | None) -> Lease:
        if plan.data or self.manifest.project:
            raise Failure("A pod cannot see this machine's folders. Drop sandbox.mounts and --workspace-dir.")
        folders = Folders(Path(WORKSPACE), Path(HOME), Path("/tmp"), volume=owner)
        lease = Lease(Sandbox(backend, plan, folders, self.rules), None)
        await lease.sandbox.start()
        self.leases.add(lease)
        return lease

    def _refill(self, delay: float) -> None:
        while self._warm_up and len(self._spares) < self.manifest.sandbox.spares:
            self._spares.append(asyncio.create_task(self._make_spare(delay, self._warm_up)))

    async def _make_spare(self, delay: float, warm_up: Callable[[Sandbox], None]) -> Lease | None:
        await asyncio.sleep(delay)
        try:
            # Only bubblewrap's mounts are known to follow a folder that is renamed.
            if (backend := await self.backends.choose(self.plan)).name != "bubblewrap":
                return None
            spare = await self.lease(backend, self.plan, None)
        except Failure as error:  # the first call says so
            logger.debug("No spare sandbox: %s", error)
            return None
        warm_up(spare.sandbox)
        return spare

    async def _discard(self, spares: list[asyncio.Task[Lease | None]]) -> None:
        for task in spares:
            task.cancel()
        for spare in await asyncio.gather(*spares, return_exceptions=True):
            if isinstance(spare, Lease):
                await self.release(spare)

"""Starting sandboxes as the manifest says, and keeping spares ready."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from toolscore.common.egress.rules import EgressRules
from toolscore.common.errors import Failure
from toolscore.common.owners import agent_of
from toolscore.common.tasks import Background
from toolscore.common.turns import Turns
from toolscore.manifest.loader import Manifest
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import Backend
from toolscore.sandbox.backends.selector import BackendSelector, is_remote
from toolscore.sandbox.connection_budget import ConnectionBudget
from toolscore.sandbox.disk.monitor import DiskMonitor
from toolscore.sandbox.package_indexes import PackageIndexes, read_indexes
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.spec import SandboxSpec, egress_rules, workspace_spec
from toolscore.sandbox.storage.base import FolderLease, Storage
from toolscore.sandbox.storage.disk import DiskStorage
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE, Home
from toolscore.store.placements import WorkspacePlacements

logger = logging.getLogger("toolscore")

STARTS_PER_AGENT = (os.cpu_count() or 1) + 1
SWEEP_SECONDS = 10.0
REFILL_SECONDS = 0.3  # so that starting the next spare does not slow the first call on the one just taken


class SandboxFactory:
    """Starts sandboxes, for workspaces and for single servers, and keeps track of them until they are released.

    A spare is a sandbox that is started ahead of time, to be given to the next new workspace.
    """

    manifest: Manifest

    def __init__(self, home: Home, reaper: Reaper, placements: WorkspacePlacements | None) -> None:
        self.folders = WorkspaceFolders(home)
        self.backends = BackendSelector(home, reaper)
        self._disk = DiskStorage(self.folders, placements, self.project_of)
        self._disk_monitor = DiskMonitor(home.path, self.folders)
        self._connections = ConnectionBudget()
        self._gateway_ports: set[int] = set()
        self._running: set[Sandbox] = set()
        self._warm_up: Callable[[Sandbox], None] | None = None
        self._spares: list[asyncio.Task[Sandbox | None]] = []
        self._background = Background()
        # More starts at once would only take the processors from the gateway. One agent never gets all the places.
        self._starts = Turns(STARTS_PER_AGENT + 2, STARTS_PER_AGENT)

    def configure(self, manifest: Manifest, warm_up: Callable[[Sandbox], None] | None) -> None:
        """Apply a manifest. Spares are kept only if there is something to `warm_up` in them."""
        self.manifest = manifest
        self._warm_up = warm_up
        self.backends.configure(manifest.trust.search_path(os.environ.get("PATH", os.defpath)))
        old_spec = vars(self).pop("spec", None)  # clears the cached property
        packages = self.spec.packages if old_spec and not self.workspaces_are_remote else None
        if packages and packages != old_spec.packages and not packages.exists():
            logger.warning("Workspaces have no shared packages until you run `toolscore setup` for this edit.")
        for sandbox in self._running:
            sandbox.apply_egress_rules()
        if self._spares and (old_spec != self.spec or not warm_up or len(self._spares) > manifest.sandbox.spares):
            self._background.spawn(self._discard(self._spares))
            self._spares = []
        self._refill_spares(delay=0)

    @cached_property
    def indexes(self) -> PackageIndexes:
        return read_indexes(self.backends.search_path)

    @cached_property
    def spec(self) -> SandboxSpec:
        """The spec of every workspace's sandbox."""
        return workspace_spec(self.manifest, self.indexes)

    def note_gateway_port(self, port: int) -> None:
        """Keep sandboxes from connecting to a port that the gateway listens on."""
        self._gateway_ports.add(port)

    def rules(self) -> EgressRules:
        return replace(egress_rules(self.manifest, self.indexes), gateway_ports=frozenset(self._gateway_ports))

    @property
    def workspaces_are_remote(self) -> bool:
        """Whether workspaces are on other machines, where other gateways may be using their servers too."""
        return is_remote(self.manifest.sandbox.backend)

    def project_of(self, owner: str) -> Path | None:
        """The user's own folder that this workspace works in. Only the default workspace can have one."""
        return self.manifest.project if owner == f"{DEFAULT_AGENT}/{DEFAULT_WORKSPACE}" else None

    async def workspace_storage(self) -> Storage:
        if not self.workspaces_are_remote:
            return self._disk  # local workspaces can be listed and removed even if no back end works
        backend = await self.backends.choose(self.spec)
        return backend.storage(self.spec, self._disk)

    async def sweep_periodically(self) -> None:
        await self._disk.sweep()
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with contextlib.suppress(Failure):  # tool calls report the same failure
                storage = await self.workspace_storage()
                await storage.sweep()

    async def start_for_workspace(self, owner: str, *, may_take_spare: bool) -> Sandbox:
        storage = await self.workspace_storage()
        await storage.claim(owner, is_running=True)
        try:
            if may_take_spare and (spare := await self._take_spare(owner)):
                return spare
            spec = self.spec
            backend = await self.backends.choose_or_fall_back(spec)
            if not (backend.is_remote or backend.unavailable_reason):
                await self._disk.flatten_unless(backend.supports_overlays, owner)
            async with contextlib.nullcontext() if backend.is_remote else self._starts.turn(agent_of(owner)):
                return await self._start(backend, spec, backend.storage(spec, self._disk).lease_workspace(owner))
        except BaseException:
            with contextlib.suppress(Failure):
                await storage.claim(owner, is_running=False)
            raise

    async def start(self, backend: Backend, spec: SandboxSpec, folder: Path | None) -> Sandbox:
        """Start a sandbox that serves no workspace. Without a `folder`, or if it is remote, its files are temporary."""
        return await self._start(backend, spec, backend.storage(spec, self._disk).lease_private(folder))

    async def release(self, sandbox: Sandbox, cause: str = "was stopped") -> None:
        if sandbox in self._running:
            self._running.discard(sandbox)
            await asyncio.shield(self._background.spawn(sandbox.close(cause)))

    def detach_all(self) -> None:
        """Call this before stopping the servers, so that those which should outlive the gateway are not stopped."""
        for sandbox in self._running:
            sandbox.detach()

    async def close(self) -> None:
        self._warm_up = None
        spares, self._spares = self._spares, []
        await self._discard(spares)
        await asyncio.gather(*map(self.release, list(self._running)))
        await self._background.wait()
        await self._disk_monitor.close()
        await self.backends.close()

    async def _start(self, backend: Backend, spec: SandboxSpec, leasing: Awaitable[FolderLease]) -> Sandbox:
        try:
            sandbox = Sandbox(backend, spec, await leasing, self.rules, self._connections)
            await sandbox.start()
        except OSError as error:
            raise Failure(f"The sandbox could not be started: {error}") from None
        if spec.disk_mb and backend.confines and not backend.is_remote:  # a pod's volume has a size of its own
            sandbox.disk_cap = self._disk_monitor.watch(spec, sandbox.lease, sandbox.multiplexer, sandbox.stop)
            sandbox.on_close(partial(self._disk_monitor.forget, sandbox.disk_cap))
        self._running.add(sandbox)
        return sandbox

    async def _take_spare(self, owner: str) -> Sandbox | None:
        if not (self._spares and self._spares[0].done() and self._disk.is_unused(owner)):
            return None
        spare = self._spares.pop(0).result()
        self._refill_spares(delay=REFILL_SECONDS)
        if spare is None:
            return None
        if spare.is_running and spare.lease.assign_to(owner):
            return spare
        await self.release(spare)
        return None

    def _refill_spares(self, delay: float) -> None:
        while self._warm_up and len(self._spares) < self.manifest.sandbox.spares:
            self._spares.append(asyncio.create_task(self._start_spare(delay, self._warm_up)))

    async def _start_spare(self, delay: float, warm_up: Callable[[Sandbox], None]) -> Sandbox | None:
        await asyncio.sleep(delay)
        try:
            backend = await self.backends.choose(self.spec)
            if not backend.supports_spares:
                return None
            spare = await self.start(backend, self.spec, None)
        except Failure as error:  # the first tool call reports it
            logger.debug("No spare sandbox: %s", error)
            return None
        warm_up(spare)
        return spare

    async def _discard(self, spares: list[asyncio.Task[Sandbox | None]]) -> None:
        for task in spares:
            task.cancel()
        for spare in await asyncio.gather(*spares, return_exceptions=True):
            if isinstance(spare, Sandbox):
                await self.release(spare)

"""Making sandboxes as the manifest says, and keeping spares ready."""

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from toolscore.kit.egress.rules import Rules
from toolscore.kit.errors import Failure
from toolscore.kit.tasks import Background
from toolscore.manifest.loading import Manifest
from toolscore.sandbox.backends import Backends
from toolscore.sandbox.indexes import Indexes, read_indexes
from toolscore.sandbox.plan import Backend, Plan
from toolscore.sandbox.planning import make_plan, make_rules
from toolscore.sandbox.process import Reaper
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.storage import Storage, Tenancy
from toolscore.store.home import Home

logger = logging.getLogger("toolscore")

REFILL_SECONDS = 0.3  # so that making the next spare does not slow the first call on this one


@dataclass(eq=False)
class Lease:
    sandbox: Sandbox
    tenancy: Tenancy


class Provider:
    manifest: Manifest

    def __init__(self, home: Home, reaper: Reaper) -> None:
        self.storage = Storage(home)
        self.backends = Backends(reaper)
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

    async def for_workspace(self, folder: Path, project: Path | None) -> Lease:
        if self._spares and self._spares[0].done() and not project and not (folder / "home").exists():
            spare = self._spares.pop(0).result()
            self._refill(REFILL_SECONDS)
            if spare and spare.sandbox.is_running and spare.tenancy.become(folder):
                spare.sandbox.folders = spare.tenancy.folders
                return spare
            if spare:
                await self.release(spare)
        plan = self.plan
        return await self.lease(await self.backends.choose_or_stand_in(plan), plan, folder, project)

    async def lease(self, backend: Backend, plan: Plan, folder: Path | None, project: Path | None = None) -> Lease:
        """With no folder, the sandbox's files go with it."""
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
            await lease.sandbox.stop(cause)
            await asyncio.to_thread(lease.tenancy.end)

        if lease in self.leases:
            self.leases.discard(lease)
            await asyncio.shield(self._background.spawn(end()))

    async def close(self) -> None:
        spares, self._spares, self._warm_up = self._spares, [], None
        await self._discard(spares)
        await asyncio.gather(*map(self.release, list(self.leases)))
        await self._background.wait()
        await self.backends.close()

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

"""What all callers' views of the gateway share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakKeyDictionary

from toolscore.gateway.call import Handler
from toolscore.gateway.cells import Cells
from toolscore.gateway.circuits import Circuit
from toolscore.gateway.desk import Desk
from toolscore.gateway.policy import Policies
from toolscore.gateway.resources import Resources
from toolscore.gateway.runs import Runs
from toolscore.gateway.turns import Turns
from toolscore.gateway.usage import Usage
from toolscore.kit.tasks import Background
from toolscore.manifest.settings import server_prefix
from toolscore.records.oversized import Oversized
from toolscore.records.recorder import Recorder
from toolscore.registry.alternatives import Alternatives
from toolscore.registry.catalog import Catalog
from toolscore.sandbox.workspaces import Workspaces
from toolscore.store.record import Record
from toolscore.store.store import Store
from toolscore.upstream.added import AddedServers
from toolscore.upstream.fleet import Fleet
from toolscore.upstream.server import Server

if TYPE_CHECKING:
    from toolscore.registry.finder import Finder

CircuitKey: TypeAlias = tuple[Server, str]


@dataclass
class Hub:
    store: Store
    fleet: Fleet
    catalog: Catalog
    workspaces: Workspaces
    recorder: Recorder
    call_path: Handler
    on_refusal: Callable[[Record], None]  # for a call that never gets onto that path
    rejected_edit: list[str] = field(default_factory=list)  # why the manifest on disk is not the one serving
    unpinned: list[str] = field(default_factory=list)  # third-party servers that the lock file lacks
    policies: Policies = field(default_factory=lambda: Policies({}))
    stdio_command: list[str] = field(default_factory=list)  # by which a client attaches to this gateway
    running: dict[str, Record] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)  # of the agents that have limits
    turns: WeakKeyDictionary[Server, Turns] = field(default_factory=WeakKeyDictionary)
    uses_scores: bool = True  # in searches
    replica: str | None = None  # this gateway's id, if others can reach it
    flush_others: Callable[[], Awaitable[None]] | None = None
    background: Background = field(default_factory=Background)
    resources: Resources = field(default_factory=Resources)
    circuits: dict[CircuitKey, Circuit] = field(default_factory=dict)  # only while there are faults
    alternatives: Alternatives = field(default_factory=Alternatives)
    _finder: "Finder | None" = None

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.store, self.recorder)

    @cached_property
    def desk(self) -> Desk:
        return Desk(self.store.approvals)

    @cached_property
    def additions(self) -> AddedServers:
        return AddedServers(self.store, self.fleet)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.workspaces, self.store.agents)

    @cached_property
    def oversized(self) -> Oversized:
        return Oversized(self.recorder, self.store.history)

    async def finder(self) -> "Finder":
        if self._finder is None:
            module = await asyncio.to_thread(import_module, "toolscore.registry.finder")  # numpy is slow to load
            self._finder = self._finder or module.Finder(self.catalog, self.store.home.folder("cache"))
        return self._finder

    async def flush(self) -> None:
        """Store the calls that have ended, on every replica."""
        await asyncio.gather(self.recorder.flush(), *([self.flush_others()] if self.flush_others else []))

    async def close(self) -> None:
        self.desk.close()
        await self.background.close()
        await self.additions.close()
        if self._finder:
            await self._finder.close()

    def server_named(self, spelling: str, agent: str | None = None) -> str | None:
        """As that agent knows it, or else as the admin does."""
        if (server := self.fleet.servers.get(spelling)) and not (agent and server.entry.added):
            return spelling
        known = (each for each in self.fleet.servers.values() if not agent or each.entry.private_to in (None, agent))
        return next((each.name for each in known if server_prefix(each.label) == spelling), None)

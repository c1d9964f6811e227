"""Building a task's starting state once, in a hidden workspace from which each of its episodes is forked."""

import asyncio
import hashlib
import os
import shlex
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from toolscore.common.errors import UsageError
from toolscore.common.grader_runs import SETUP_RUN
from toolscore.common.text import shorten
from toolscore.common.threads import in_turn
from toolscore.episodes.commands import TaskCommands
from toolscore.episodes.leases import Leases
from toolscore.gateway.identity import Identity
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.forks.service import Forks
from toolscore.sandbox.workspaces import transfers
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.temporary_workspaces import TemporaryWorkspace
from toolscore.tasks.definition import TaskDefinition

MAX_UNUSED = 100  # starting states that are kept although no episode is using them


class StartingState(NamedTuple):
    """A stopped workspace that has been set up for a task, and the checkpoint of its files."""

    owner: str
    checkpoint: str
    notes: list[str]


@dataclass
class _Entry:
    lease: TemporaryWorkspace
    state: StartingState | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    last_used: float = 0


class StartingStates:
    """Builds and keeps starting states. Two tasks of one agent share one if they describe it in the same words."""

    def __init__(
        self, workspaces: Workspaces, checkpoints: Checkpoints, forks: Forks, commands: TaskCommands, leases: Leases
    ) -> None:
        self._workspaces = workspaces
        self._checkpoints = checkpoints
        self._forks = forks
        self._commands = commands
        self._leases = leases
        self._entries: dict[str, _Entry] = {}

    @property
    def owners(self) -> list[str]:
        return [each.lease.owner for each in self._entries.values()]

    @asynccontextmanager
    async def use(self, agent: str, task: TaskDefinition) -> AsyncIterator[StartingState]:
        checkpoint, packages_signature = await self._source_state(agent, task)
        key = await in_turn(agent, _key_of, agent, task, checkpoint, packages_signature)
        if key not in self._entries:
            id = os.urandom(8).hex()
            self._entries[key] = _Entry(TemporaryWorkspace(id, Identity(agent, f".start-{id}").owner))
        entry = self._entries[key]
        entry.users += 1
        try:
            async with entry.lock:
                entry.state = entry.state or await self._build(entry.lease, task, checkpoint)
            yield entry.state
        finally:
            entry.users -= 1
            entry.last_used = time.monotonic()

    async def remove_unused(self, needed: Collection[str], idle_seconds: float) -> None:
        """`needed` are the owners of those that open episodes started from."""
        unused = [key for key, each in self._entries.items() if not (each.users or each.lease.owner in needed)]
        unused.sort(key=lambda key: self._entries[key].last_used, reverse=True)
        idle_before = time.monotonic() - idle_seconds
        due = [
            key for rank, key in enumerate(unused) if rank >= MAX_UNUSED or self._entries[key].last_used <= idle_before
        ]
        for entry in [self._entries.pop(key) for key in due]:
            await self._leases.end(entry.lease)

    async def _source_state(self, agent: str, task: TaskDefinition) -> tuple[str | None, str | None]:
        if task.starts_from is None:
            return None, None
        source = Identity(agent, task.starts_from.workspace).checked().owner
        try:
            await transfers.require(self._workspaces, source)
            if task.starts_from.checkpoint:
                return (await self._checkpoints.find(source, task.starts_from.checkpoint)).id, None
        except transfers.NotFound as missing:
            raise UsageError(f'The task\'s "from" is wrong. {missing}') from None
        return await self._forks.present_state(source)

    async def _build(self, lease: TemporaryWorkspace, task: TaskDefinition, checkpoint: str | None) -> StartingState:
        owner, notes = lease.owner, []
        agent, _, name = owner.rpartition("/")
        await self._leases.begin(lease)
        try:
            async with self._workspaces.creating(owner):
                if task.starts_from:
                    source = Identity(agent, task.starts_from.workspace).owner
                    notes = (await self._forks.fill(owner, source, checkpoint, packages_from=source)).notes
            async with self._workspaces.use(owner, runs_code=bool(task.setup or task.packages)):
                await transfers.overwrite(self._workspaces, owner, task.files)
                await self._run_setup(Identity(agent, name, SETUP_RUN), task)
                files = await self._checkpoints.take_now(owner)
            await self._workspaces.stop(owner)  # the packages of a stopped workspace are shared, and not copied
        except BaseException:
            await asyncio.shield(self._leases.end(lease))
            raise
        return StartingState(owner, files.id, notes)

    async def _run_setup(self, identity: Identity, task: TaskDefinition) -> None:
        installation = [shlex.join(["pip", "install", "--quiet", *task.packages])] if task.packages else []
        for command in (*installation, *task.setup):
            result = await self._commands.run(identity, command, task.setup_timeout)
            subject = f"The task's set-up command `{shorten(command, 200)}`"
            if result.exit_code is None:
                raise UsageError(f"{subject} did not end within {task.setup_timeout:g} s. Raise its setupTimeout.")
            if result.exit_code:
                raise UsageError(f"{subject} failed, so no episode was started: {result.ending}")


def needs_building(task: TaskDefinition) -> bool:
    """If a task has only files, writing them is quicker than any fork."""
    return bool(task.starts_from or task.packages or task.setup)


def _key_of(agent: str, task: TaskDefinition, checkpoint: str | None, packages_signature: str | None) -> str:
    source = task.starts_from and task.starts_from.workspace
    recipe = [agent, source, checkpoint, packages_signature, task.files, task.packages, task.setup]
    return hashlib.sha256(msgspec.msgpack.encode(recipe, order="sorted")).hexdigest()

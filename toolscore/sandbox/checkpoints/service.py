"""Checkpoints, as the pipeline, the `workspace` built-in and the REST routes use them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from toolscore.common.errors import Failure, UsageError
from toolscore.common.tasks import Background, mark_seen
from toolscore.common.threads import in_thread
from toolscore.manifest.schema.sandbox import CheckpointSettings
from toolscore.sandbox.checkpoints import history, retention
from toolscore.sandbox.checkpoints.changes import all_entries, compare, summarize
from toolscore.sandbox.checkpoints.diff import unified_diff
from toolscore.sandbox.checkpoints.imports import ObjectReader, TreeChange, copy_objects, plan_import
from toolscore.sandbox.checkpoints.last_change import before_last_change
from toolscore.sandbox.checkpoints.left_out import name_left_out
from toolscore.sandbox.checkpoints.paths import PathFilter
from toolscore.sandbox.checkpoints.restore import RestoreReport, RestoreRequest, describe_still_open, restore
from toolscore.sandbox.checkpoints.scheduler import CheckpointScheduler
from toolscore.sandbox.checkpoints.steps import run_steps
from toolscore.sandbox.checkpoints.stores import CheckpointStores, close_store
from toolscore.sandbox.checkpoints.writer import CheckpointWriter
from toolscore.sandbox.mounts import WORKSPACE
from toolscore.sandbox.sandbox import Sandbox
from toolscore.sandbox.workspaces.manager import QUEUE_SECONDS, Workspaces
from toolscore.store.actors import Actor
from toolscore.store.audit import AuditLog
from toolscore.store.checkpoints import Cause, ChangeSummary, Checkpoint, CheckpointStore, temporary_store

# How long a call waits for the checkpoints before and after it. One that takes longer goes on in the background.
WAIT_BEFORE_SECONDS = 4.0
WAIT_AFTER_SECONDS = 2.0
FIRST_PRUNE_SECONDS = 10.0
PRUNE_SECONDS = 3600.0
_NO_CHECKPOINT = "There is no checkpoint from before this change, so it cannot be undone."


@dataclass
class CheckpointedChange:
    """What is known about the checkpoints around one change."""

    before: str | None = None  # the id of the one that it started from
    notes: list[str] = field(default_factory=list)  # for whoever made the change, complete once it has ended
    waited_seconds: float = 0

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.waited_seconds += time.monotonic() - began


@dataclass(frozen=True)
class Diff:
    """The differences between two checkpoints."""

    old: str
    new: str
    changes: ChangeSummary
    text: str


class Checkpoints:
    """Takes, lists, compares and restores the checkpoints of workspaces. A workspace is identified by its `owner`."""

    def __init__(self, workspaces: Workspaces, stores: CheckpointStores, audit: AuditLog) -> None:
        self._workspaces = workspaces
        self._stores = stores
        self._audit = audit
        self._schedulers: dict[Sandbox, CheckpointScheduler] = {}
        self._background = Background()
        workspaces.removal_listeners.append(stores.delete)

    @property
    def settings(self) -> CheckpointSettings:
        return self._workspaces.sandboxes.manifest.sandbox.checkpoints

    @contextlib.asynccontextmanager
    async def around(
        self, owner: str, cause: Cause, timeout: float = QUEUE_SECONDS, *, shows_notes: bool = True
    ) -> AsyncIterator[CheckpointedChange]:
        """Take checkpoints before and after the block. If that fails, the block still runs, and the notes say so.

        Without `shows_notes`, the notes on files that were left out wait for the next change that does show them.
        """
        change = CheckpointedChange()
        if not self.settings.enabled:
            yield change
            return
        async with self._workspaces.use(owner, timeout) as sandbox:
            try:
                scheduler = await self._scheduler_for(owner, sandbox)
            except Failure as failure:
                change.notes.append(f"{_NO_CHECKPOINT} {failure}")
                yield change
                return
            with change.waiting():
                await self._wait_before(owner, scheduler, change)
            scheduler.running.append(cause)
            try:
                if change.before:
                    await scheduler.save_unfinished_call()
                yield change
            finally:
                scheduler.running.remove(cause)
                scheduler.ended.append(cause)
                after = self._schedule(owner, scheduler)
            if change.before:
                with change.waiting():
                    await self._wait_for(after, scheduler, WAIT_AFTER_SECONDS)
            if shows_notes:
                change.notes += scheduler.writer.take_notes()

    async def take_soon(self, owner: str) -> list[str]:
        """Start on a checkpoint, and wait a little for it. Returns any notes on files that were left out."""
        if self.settings.enabled:
            with contextlib.suppress(Failure):  # the next call reports it
                async with self._workspaces.use(owner) as sandbox:
                    scheduler = await self._scheduler_for(owner, sandbox)
                    await self._wait_for(self._schedule(owner, scheduler), scheduler, WAIT_AFTER_SECONDS)
                    return list(scheduler.writer.notes)  # the agent's next result has them too
        return []

    async def catch_up(self, owner: str) -> None:
        """If the workspace is running, checkpoint what has changed since its last call."""
        if self._workspaces.is_active(owner):
            await self.take_soon(owner)

    async def history(self, owner: str, limit: int, before: int | None = None) -> list[Checkpoint]:
        """The newest checkpoints, or the newest of those whose position is below `before`."""
        async with self._stores.open_existing(owner) as store:
            return await in_thread(store.newest_first, limit, before) if store else []

    async def diff(self, owner: str, old: str | None, new: str | None, path: str | None, max_chars: int) -> Diff:
        """Without `old`, it starts before the last change to `path`. Without `new`, it ends at the present files."""
        wanted = self._path_filter(owner, path)
        is_project = self._workspaces.sandboxes.project_of(owner) is not None

        def compute(store: CheckpointStore, now: Checkpoint) -> Diff:
            start = (
                history.find(store, old) if old else before_last_change(store, wanted, is_shared_with_person=is_project)
            )
            changes = [each for each in compare(store, start.root, now.root) if wanted.matches(each.path)]
            return Diff(start.id, now.id, summarize(changes), unified_diff(store, changes, max_chars))

        if new:
            async with self.at(owner, new) as (store, checkpoint):
                return await in_thread(compute, store, checkpoint)
        async with self._exclusive(owner) as scheduler:
            return await in_thread(compute, scheduler.writer.store, await scheduler.take())

    @contextlib.asynccontextmanager
    async def at(self, owner: str, checkpoint_id: str) -> AsyncIterator[tuple[CheckpointStore, Checkpoint]]:
        """One checkpoint and the store to read it from, with no need for the workspace to be running."""
        async with self._stores.open_existing(owner) as store:
            if store is None:
                raise history.unknown(checkpoint_id)
            yield store, await in_thread(history.find, store, checkpoint_id)

    @contextlib.asynccontextmanager
    async def up_to_date(self, owner: str) -> AsyncIterator[CheckpointStore | None]:
        """The workspace's store, with its latest changes if it is running. None if there is no such workspace."""
        if not await self._workspaces.states(owner):
            yield None
            return
        if await self.history(owner, 1):
            await self.catch_up(owner)
        else:  # it has only been read
            await self.take_soon(owner)
        async with self._stores.open_existing(owner) as store:
            with contextlib.nullcontext(store) if store else temporary_store() as existing_or_empty:
                yield existing_or_empty

    async def import_files(self, owner: str, source: CheckpointStore, changes: Sequence[TreeChange]) -> list[str]:
        """Make changes that another store describes, each as a transfer. Returns notes on what they lack."""
        notes = []
        async with self._exclusive(owner, even_if_off=True) as scheduler:
            store, sandbox = scheduler.writer.store, scheduler.writer.sandbox
            present = await scheduler.take()
            await in_thread(copy_objects, ObjectReader().of_changes(source, changes), store)
            for change in changes:
                steps, left_out = await in_thread(plan_import, store, present.root, change)
                scheduler.ended.append(Cause("transfer"))
                outcome = await run_steps(sandbox, store, steps)
                present = await scheduler.take()
                if outcome.failures:
                    raise Failure(f"These files could not be written: {'; '.join(outcome.failures)}.")
                if left_out:
                    notes.append(f"The workspace lacks {name_left_out(left_out)}, which the recording does not have.")
                if outcome.still_open:
                    notes.append(describe_still_open(outcome.still_open))
        return notes

    async def import_history(self, owner: str, source: CheckpointStore, earlier: Sequence[Checkpoint]) -> None:
        """Replace the history with another store's. The last of those checkpoints stands for the present files."""
        async with self._exclusive(owner) as scheduler:
            store, objects = scheduler.writer.store, ObjectReader()
            present = await scheduler.take()
            for checkpoint in earlier[:-1]:
                await in_thread(copy_objects, objects.of_checkpoint(source, checkpoint.root), store)
            imported = [*earlier[:-1], replace(earlier[-1], root=present.root, scanned_ns=present.scanned_ns)]
            # Their age starts now, or those of an old recording would be deleted at once.
            await in_thread(store.replace_history, [replace(each, created=time.time()) for each in imported])
            scheduler.writer.forget_latest()

    async def find(self, owner: str, checkpoint_id: str) -> Checkpoint:
        async with self.at(owner, checkpoint_id) as (_, checkpoint):
            return checkpoint

    async def take_now(self, owner: str) -> Checkpoint:
        """The checkpoint of the present files, however long that takes, and even if checkpoints are off."""
        async with self._exclusive(owner, even_if_off=True) as scheduler:
            return await scheduler.take()

    async def restore(self, owner: str, request: RestoreRequest, cause: Cause, by: Actor) -> RestoreReport:
        """Once it has begun, it goes on even if its caller leaves."""
        path = self._path_filter(owner, request.path)
        self.require_enabled()

        async def run() -> RestoreReport:
            async with self._workspaces.use(owner) as sandbox:
                report = await restore(await self._scheduler_for(owner, sandbox), request, path, cause)
            details = {"checkpoint": report.checkpoint, "undo": report.undo, "path": request.path}
            details |= {"tool": cause.tool, "run": cause.run}
            given = {name: value for name, value in {**details, "force": request.force}.items() if value}
            await self._audit.note(by, "workspace.restore", owner, given)
            return report

        restoring = asyncio.create_task(run())
        restoring.add_done_callback(mark_seen)
        self._background.spawn(asyncio.wait([restoring]))
        return await asyncio.shield(restoring)

    async def keep(self, owner: str, label: str) -> tuple[Checkpoint, list[str]]:
        """Make a checkpoint that stays until it is deleted. Returns it, and a note on any files that it lacks."""
        async with self._exclusive(owner) as scheduler:
            writer = scheduler.writer
            kept = await in_thread(retention.keep, writer.store, self._limits(owner), await scheduler.take(), label)
            entries = {} if writer.is_whole else await in_thread(all_entries, writer.store, kept.root)
        left_out = {path: each for path, each in entries.items() if each.is_left_out}
        return kept, [f"It could not keep {name_left_out(left_out)}."] if left_out else []

    async def delete(self, owner: str, checkpoint_id: str) -> None:
        async with self._exclusive(owner) as scheduler:
            store = scheduler.writer.store
            checkpoint = await in_thread(history.find, store, checkpoint_id)
            if checkpoint.id == (await scheduler.take()).id:
                raise UsageError("That checkpoint is of the files as they are now, so it cannot be deleted.")
            scheduler.writer.forget_latest()
            await in_thread(retention.prune, store, self._limits(owner), [checkpoint.id])

    async def prune_periodically(self) -> None:
        """Delete the expired checkpoints of workspaces that take no new ones."""
        await asyncio.sleep(FIRST_PRUNE_SECONDS)
        while True:
            with contextlib.suppress(Failure):
                for owner in await self._workspaces.states():
                    await self._prune(owner)
            await asyncio.sleep(PRUNE_SECONDS)

    def require_enabled(self) -> None:
        if not self.settings.enabled:
            raise UsageError("Checkpoints are off. Whoever runs the gateway can set sandbox.checkpoints.enabled.")

    async def close(self) -> None:
        """Call this after the workspaces have stopped."""
        await self._background.wait()

    def _limits(self, owner: str) -> CheckpointSettings:
        """A low disk cap lowers the default size, or checkpoints would take the space that the cap is to protect."""
        sandboxes, settings = self._workspaces.sandboxes, self.settings
        size_mb = 2 * sandboxes.manifest.sandbox.disk_mb
        is_default = "max_size_mb" not in settings.model_fields_set
        if is_default and 0 < size_mb < settings.max_size_mb and not sandboxes.project_of(owner):
            return settings.model_copy(update={"max_size_mb": size_mb})
        return settings

    async def _prune(self, owner: str) -> None:
        """This needs no lock, because the store notices if a checkpoint is being taken meanwhile."""
        with contextlib.suppress(Failure):
            async with self._stores.open_existing(owner) as store:
                if store is not None and await in_thread(retention.is_over_limits, store, self._limits(owner)):
                    await in_thread(retention.prune, store, self._limits(owner))

    async def _wait_before(self, owner: str, scheduler: CheckpointScheduler, change: CheckpointedChange) -> None:
        outcome = await self._wait_for(self._schedule(owner, scheduler), scheduler, WAIT_BEFORE_SECONDS)
        if isinstance(outcome, Checkpoint):
            change.before = outcome.id
        elif outcome:
            change.notes.append(f"{_NO_CHECKPOINT} {outcome}")
        else:
            scheduler.writer.overlaps_calls = True
            change.notes.append(f"{_NO_CHECKPOINT} The workspace's files are still being saved.")

    def _schedule(self, owner: str, scheduler: CheckpointScheduler) -> asyncio.Task[Checkpoint | Failure]:
        taking = scheduler.schedule()
        self._workspaces.keep_running(owner, scheduler.writer.sandbox, until=taking)
        return taking

    async def _wait_for(
        self, taking: asyncio.Task[Checkpoint | Failure], scheduler: CheckpointScheduler, seconds: float
    ) -> Checkpoint | Failure | None:
        """The time that an earlier checkpoint has taken counts too, so that a long one holds up only its first call."""
        await asyncio.wait([taking], timeout=max(0, seconds - scheduler.busy_seconds))
        return taking.result() if taking.done() else None

    @contextlib.asynccontextmanager
    async def _exclusive(self, owner: str, *, even_if_off: bool = False) -> AsyncIterator[CheckpointScheduler]:
        if not even_if_off:
            self.require_enabled()
        async with self._workspaces.use(owner) as sandbox:
            scheduler = await self._scheduler_for(owner, sandbox)
            async with scheduler.exclusive():
                scheduler.writer.forget_latest()
                yield scheduler

    async def _scheduler_for(self, owner: str, sandbox: Sandbox) -> CheckpointScheduler:
        if sandbox in self._schedulers:
            return self._schedulers[sandbox]
        store = await self._stores.open(owner)
        try:
            unfinished = await in_thread(store.unfinished_work)
        except BaseException:
            await close_store(store)
            raise
        if sandbox in self._schedulers or not sandbox.is_running:  # either may have happened meanwhile
            await close_store(store)
        else:
            writer = CheckpointWriter(sandbox, store, lambda: self._limits(owner))
            self._schedulers[sandbox] = CheckpointScheduler(writer, unfinished)
            sandbox.on_close(partial(self._close_scheduler, sandbox))
        if sandbox not in self._schedulers:
            raise Failure("The workspace was stopped. Try again.")
        return self._schedulers[sandbox]

    async def _close_scheduler(self, sandbox: Sandbox) -> None:
        await self._schedulers.pop(sandbox).close()

    def _path_filter(self, owner: str, path: str | None) -> PathFilter:
        project = self._workspaces.sandboxes.project_of(owner)
        return PathFilter(path, [WORKSPACE, project.as_posix()] if project else [WORKSPACE])

"""Restoring a checkpoint, and saying what that did and did not do."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from toolscore.common.threads import in_thread
from toolscore.sandbox.checkpoints import history
from toolscore.sandbox.checkpoints.changes import all_entries, describe_changes
from toolscore.sandbox.checkpoints.goal import Goal
from toolscore.sandbox.checkpoints.last_change import before_last_change
from toolscore.sandbox.checkpoints.left_out import name_left_out
from toolscore.sandbox.checkpoints.paths import PathFilter, folders_above, git_folder_of, on_one_line, some_of
from toolscore.sandbox.checkpoints.scheduler import CheckpointScheduler
from toolscore.sandbox.checkpoints.steps import RestoreStep, StepsOutcome, plan_steps, run_steps
from toolscore.store.checkpoints import Cause, ChangeSummary, Checkpoint, CheckpointStore, StartedRestore

FILES_ONLY = "A restore covers files only. Variables, running programs and installed packages are not restored."
OVERLAPS_CALLS = "That checkpoint was taken while calls were running, so it may have some of their changes."
MAX_PATHS_DESCRIBED = 20


@dataclass(frozen=True)
class RestoreRequest:
    """What to restore. Without a `checkpoint`, it is the state before the last change to `path`."""

    checkpoint: str | None = None
    path: str | None = None
    force: bool = False  # in the user's own folder, also undo what changed outside any call


@dataclass
class RestoreReport:
    """What a restore did."""

    checkpoint: str
    undo: str  # the checkpoint of the files as they were just before
    changes: ChangeSummary = field(default_factory=ChangeSummary)
    notes: list[str] = field(default_factory=list)  # what it left alone, and why
    failures: list[str] = field(default_factory=list)

    def add_outcome(self, outcome: StepsOutcome) -> None:
        self.failures = outcome.failures
        if outcome.still_open:
            self.notes.append(describe_still_open(outcome.still_open))

    @property
    def message(self) -> str:
        if self.changes.paths:
            changes = describe_changes(self.changes, MAX_PATHS_DESCRIBED)
            lines = [f"Restored {self.checkpoint}: {changes}.", f"To undo this, restore {self.undo}."]
        else:
            lines = [f"Restoring {self.checkpoint} changed nothing. The history has the other checkpoints."]
        if self.failures:
            lines.append(f"These could not be restored: {'; '.join(self.failures)}.")
        return "\n".join([*lines, *self.notes, FILES_ONLY])


async def restore(
    scheduler: CheckpointScheduler, request: RestoreRequest, path: PathFilter, cause: Cause
) -> RestoreReport:
    """The files are checkpointed before and after, so that the restore can itself be undone."""
    writer = scheduler.writer
    async with scheduler.exclusive():
        writer.forget_latest()
        before = await scheduler.take()
        cut_short = scheduler.unfinished.restore
        notes = []
        if cut_short and not request.checkpoint and await in_thread(_is_still_wanted, writer.store, cut_short):
            path = PathFilter(cut_short.path) if path.is_everything else path
            request = RestoreRequest(cut_short.checkpoint, force=request.force or cut_short.force)
            notes.append("This has finished a restore that was cut short.")
        is_project = writer.sandbox.folders.is_project
        report, steps = await in_thread(_plan, writer.store, before, request, path, is_project=is_project)
        report.notes += notes
        if steps:
            started = StartedRestore(report.checkpoint, path.path, request.force, before.position)
            await scheduler.save_unfinished(replace(scheduler.unfinished, restore=started))
            restored = report.checkpoint if path.is_everything else f"{on_one_line(path.path)} from {report.checkpoint}"
            scheduler.ended.append(replace(cause, summary=restored))
            report.add_outcome(await run_steps(writer.sandbox, writer.store, steps))
        if scheduler.unfinished.restore:
            await scheduler.save_unfinished(replace(scheduler.unfinished, restore=None))
        if steps and (after := await scheduler.take()).id != before.id:
            report.changes = after.changes
    return report


def _is_still_wanted(store: CheckpointStore, restore: StartedRestore) -> bool:
    """Whether no call or transfer has changed the files since it was cut short."""
    later = [each for each in store.newest_first() if each.position > restore.after_position]
    return not any(each.cause.kind in ("call", "transfer") for each in later)


def _plan(
    store: CheckpointStore, now: Checkpoint, request: RestoreRequest, path: PathFilter, *, is_project: bool
) -> tuple[RestoreReport, list[RestoreStep]]:
    keeps_outside_changes = is_project and not request.force
    if request.checkpoint:
        target = history.find(store, request.checkpoint)
    else:
        target = before_last_change(store, path, is_shared_with_person=keeps_outside_changes)
    report = RestoreReport(target.id, undo=now.id)
    goal = Goal(all_entries(store, now.root), all_entries(store, target.root))

    if keeps_outside_changes:
        kept = goal.keep_changes(store, history.outside_changes(store, target))
        if names := _outermost({each for each in kept if path.matches(each)}):
            report.notes.append(
                f"Not restored, because a person or a background program has changed them outside any call: {names}. "
                "They are as that change left them, which may include earlier changes by the agent. "
                f"To overwrite them, restore {target.id} with force."
            )
    goal.limit_to(path)
    not_restored, not_removed = goal.spare_left_out()
    if not_restored:
        report.notes.append(
            f"Not restored, because that checkpoint could not keep them: {name_left_out(not_restored)}."
        )
    if not_removed:
        report.notes.append(f"Left as they are, because no checkpoint can keep them: {name_left_out(not_removed)}.")
    if target.overlaps_calls:
        report.notes.append(OVERLAPS_CALLS)
    return report, plan_steps(goal.current, goal.entries, path)


def _outermost(paths: set[str]) -> str:
    units = {git_folder_of(each) or each for each in paths}
    return some_of([on_one_line(each) for each in sorted(units) if units.isdisjoint(folders_above(each))])


def describe_still_open(paths: list[str]) -> str:
    return (
        f"A running program still has the replaced {some_of(paths)} open, so it does not see the restored content, "
        "and what it writes there is lost. Restart it, or have it open them again."
    )

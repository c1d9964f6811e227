"""Making a fork."""

from dataclasses import dataclass

from toolscore.common.errors import Failure
from toolscore.common.threads import in_thread
from toolscore.sandbox.checkpoints.changes import all_entries
from toolscore.sandbox.checkpoints.left_out import name_left_out
from toolscore.sandbox.checkpoints.paths import PathFilter
from toolscore.sandbox.checkpoints.restore import OVERLAPS_CALLS
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.checkpoints.steps import plan_steps, run_steps
from toolscore.sandbox.forks.packages import PackageCopier
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.checkpoints import Checkpoint, CheckpointStore


@dataclass(frozen=True)
class ForkReport:
    """Which checkpoint a fork was made from, and what it lacks."""

    checkpoint: str
    notes: list[str]


class Forks:
    """Makes new workspaces from the checkpoints of others."""

    def __init__(self, workspaces: Workspaces, checkpoints: Checkpoints, packages: PackageCopier) -> None:
        self._workspaces = workspaces
        self._checkpoints = checkpoints
        self._packages = packages

    async def fork(self, source: str, fork: str, checkpoint_id: str | None) -> ForkReport:
        """Without a checkpoint, the fork gets the present files. If anything fails, there is no fork."""
        if checkpoint_id:
            await self._checkpoints.find(source, checkpoint_id)  # so that a wrong id is refused before any copying
        else:
            self._checkpoints.require_enabled()
        async with self._workspaces.creating(fork):
            report = await self.fill(fork, source, checkpoint_id, packages_from=source)
        if project := self._workspaces.sandboxes.project_of(source):
            report.notes.append(
                f"The fork's files are only at /workspace. Whatever names {project}, such as a package that was "
                "installed from there with `pip install -e`, has to be set up again."
            )
        return report

    async def fill(self, fork: str, source: str, checkpoint_id: str | None, *, packages_from: str | None) -> ForkReport:
        """Give a workspace that is being created the files of one workspace, and the packages of any or of none."""
        try:
            # The packages come first, because taking a checkpoint starts the source, which must then be copied.
            if packages_from:
                await self._packages.give(packages_from, fork)
            checkpoint_id = checkpoint_id or (await self._checkpoints.take_now(source)).id
            async with self._checkpoints.at(source, checkpoint_id) as (store, checkpoint):
                return await self._write_files(fork, store, checkpoint)
        except OSError as error:
            raise Failure(f"The fork could not be made: {error.strerror or error}.") from None

    async def present_state(self, source: str) -> tuple[str, str]:
        """The id of a checkpoint of its present files, and a signature that changes with its packages."""
        return (await self._checkpoints.take_now(source)).id, await self._packages.ask_for_signature(source)

    async def _write_files(self, fork: str, store: CheckpointStore, checkpoint: Checkpoint) -> ForkReport:
        entries = await in_thread(all_entries, store, checkpoint.root)
        left_out = {path: entry for path, entry in entries.items() if entry.is_left_out}
        kept = {path: entry for path, entry in entries.items() if not entry.is_left_out}
        steps = await in_thread(plan_steps, {}, kept, PathFilter(None))
        async with self._workspaces.use(fork) as sandbox:
            # With new times, `make` would take what it must rebuild for up to date.
            if failures := (await run_steps(sandbox, store, steps, keeps_times=True)).failures:
                raise Failure(f"No fork was made, because these could not be written: {'; '.join(failures)}.")
        notes = [f"The fork lacks {name_left_out(left_out)}, which the checkpoint could not keep."] if left_out else []
        if checkpoint.overlaps_calls:
            notes.append(OVERLAPS_CALLS)
        return ForkReport(checkpoint.id, notes)

"""Running an episode's checks, in a fork that its agent cannot reach."""

import asyncio
import os
import shlex
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from toolscore.common.encodings import decode_text
from toolscore.common.errors import Failure
from toolscore.common.grader_runs import CHECKS_RUN
from toolscore.common.text import file_size
from toolscore.common.threads import in_turn
from toolscore.episodes.commands import TaskCommands
from toolscore.episodes.episode import Episode
from toolscore.episodes.leases import checks_owner
from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject
from toolscore.records.recorder import Recorder
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.forks.service import Forks
from toolscore.sandbox.workspaces import transfers
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.history import CallHistory
from toolscore.tasks.checks import Check, CommandResult, CommandSucceeds, FailedByAgent, Grade

MAX_FILE_BYTES = 32 * 2**20  # of a file whose text a check reads
_CHECKS = TypeAdapter(list[Check])
_PACKAGES_HINT = "The checks lack the packages that the agent installed, unless the task has checksUseAgentPackages."


@dataclass(frozen=True)
class Grader:
    """Gives an episode its reward. If something of ours fails, it raises `Failure`, and there is no reward."""

    workspaces: Workspaces
    checkpoints: Checkpoints
    forks: Forks
    commands: TaskCommands
    recorder: Recorder
    history: CallHistory

    async def grade(self, episode: Episode, answer: str) -> JsonObject:
        checks = await in_turn(episode.identity.agent, _CHECKS.validate_python, episode.record.checks)
        async with AsyncExitStack() as stack:
            attempt = _Attempt(self, episode, answer, stack)
            grades = [await _grade(check, attempt) for check in checks]
        pairs = list(zip(checks, grades, strict=True))
        total_weight = sum(check.weight for check in checks)
        reward = sum(check.weight * grade.score for check, grade in pairs) / total_weight if checks else None
        notes = attempt.notes
        is_module_missing = any("No module named" in (grade.reason or "") for grade in grades)
        if is_module_missing and not episode.record.checks_use_agent_packages:
            notes.append(_PACKAGES_HINT)
        return {"reward": reward, "checks": [_describe(check, grade) for check, grade in pairs], "notes": notes}


async def _grade(check: Check, attempt: "_Attempt") -> Grade:
    try:
        return await check.grade(attempt)
    except FailedByAgent as failure:
        return Grade(0, str(failure))


def _describe(check: Check, grade: Grade) -> JsonObject:
    score = float(grade.score)
    return {"type": check.type, "weight": check.weight, "score": score, "passed": score == 1, "reason": grade.reason}


@dataclass
class _Attempt:
    """The fork is made when a check first needs it, so a task that checks only the answer needs none."""

    _grader: Grader
    _episode: Episode
    answer: str
    _stack: AsyncExitStack
    notes: list[str] = field(default_factory=list)
    _fork_owner: str | None = None

    async def has_file(self, path: str) -> bool:
        try:
            async with transfers.download(self._grader.workspaces, await self._fork(), do="get", path=path) as found:
                return found.size is not None
        except (transfers.NotFound, transfers.InvalidTransfer):
            return False

    async def text_of(self, path: str) -> str:
        if not await self.has_file(path):
            raise FailedByAgent(f"there is no file {path}")
        async with transfers.download(self._grader.workspaces, await self._fork(), do="get", path=path) as found:
            if (found.size or 0) > MAX_FILE_BYTES:
                raise FailedByAgent(f"{path} is larger than the {file_size(MAX_FILE_BYTES)} that a check reads")
            content = b"".join([chunk async for chunk in found.chunks])
        try:
            return (await in_turn(self._episode.identity.agent, decode_text, content)).text.replace("\r\n", "\n")
        except UnicodeError:
            return ""

    async def tools_called(self) -> list[str]:
        identity = self._episode.identity
        await self._grader.recorder.flush()
        return await asyncio.to_thread(self._grader.history.tools_that_worked, identity.agent, self._episode.record.run)

    async def run_command(self, check: CommandSucceeds) -> CommandResult:
        workspaces, fork, command = self._grader.workspaces, await self._fork(), check.command
        try:
            await transfers.overwrite(workspaces, fork, check.files)
            if check.grader_files:
                folder = f".grader-{os.urandom(8).hex()}"  # so that nobody can have left a file in it
                files = {f"{folder}/{path}": content for path, content in check.grader_files.items()}
                async with workspaces.use(fork) as sandbox:
                    await transfers.overwrite(workspaces, fork, files, root=sandbox.home)
                    command = f"export GRADER={shlex.quote(f'{sandbox.home}/{folder}')}; {command}"
        except transfers.InvalidTransfer as error:
            raise FailedByAgent(f"the check's files could not be put in place: {error}") from None
        agent, _, name = fork.rpartition("/")
        return await self._grader.commands.run(Identity(agent, name, CHECKS_RUN), command, check.timeout)

    async def _fork(self) -> str:
        """It has the agent's files, but the starting state's packages, since the agent may have changed its Python."""
        if self._fork_owner:
            return self._fork_owner
        grader, episode, workspaces = self._grader, self._episode, self._grader.workspaces
        fork = checks_owner(episode.owner, episode.id)
        await transfers.require(workspaces, episode.owner)
        checkpoint = await grader.checkpoints.take_now(episode.owner)
        await workspaces.stop(episode.owner, "was stopped at the end of its episode")
        packages_from = episode.owner if episode.record.checks_use_agent_packages else episode.record.starting_state
        if await workspaces.states(fork):  # from an earlier try, whose gateway was killed
            await workspaces.remove(fork)
        workspaces.reserved.add(fork)
        self._stack.callback(workspaces.reserved.discard, fork)
        async with workspaces.creating(fork):
            self.notes += (
                await grader.forks.fill(fork, episode.owner, checkpoint.id, packages_from=packages_from)
            ).notes
        self._stack.push_async_callback(self._remove, fork)
        self._fork_owner = fork
        return fork

    async def _remove(self, fork: str) -> None:
        with suppress(Failure):  # the reward stands, and the end of the episode tries again
            await self._grader.workspaces.remove(fork)

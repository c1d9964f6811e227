"""Attempts at tasks in fresh workspaces, judged by their checks."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass

from toolscore.common.errors import Failure
from toolscore.common.text import shorten
from toolscore.protocol.messages import JsonObject
from toolscore.tasks.agent import TaskAgent
from toolscore.tasks.checks import Attempt, Check
from toolscore.tasks.journal import Journal
from toolscore.tasks.model import ChatModel
from toolscore.tasks.pool import CheckedTask
from toolscore.tasks.steps import Purpose, Task
from toolscore.tasks.toolbox import Toolbox

TOOLS_SHOWN = 10


@dataclass(frozen=True)
class Verdict:
    """The outcome of one attempt at a task, with the reason that each failed check gave."""

    task: CheckedTask
    journal: Journal | None
    objections: list[str]
    error: str | None = None  # why it could not be judged

    @property
    def has_passed(self) -> bool:
        return not (self.objections or self.error)

    def as_json(self) -> JsonObject:
        journal = self.journal
        verdict = {"id": self.task.id, "passed": self.has_passed, "objections": self.objections, "error": self.error}
        if journal is None:
            return {**verdict, "steps": 0, "tokens": 0}
        last = journal.steps[-1] if journal.steps else None
        answer = last.output if last and last.kind == "end" else None
        return {**verdict, "task": journal.task.id, "answer": answer, "steps": journal.turns, "tokens": journal.tokens}


@dataclass(frozen=True)
class Evaluator:
    """Has a model attempt tasks, each in a workspace of its own, and judges the attempts."""

    toolbox: Toolbox
    model_for: Callable[[str | None], ChatModel]  # by profile
    purpose: Purpose
    keeps_workspaces: bool = False

    @contextlib.asynccontextmanager
    async def fresh_agent(
        self, text: str, files: Mapping[str, bytes], profile: str | None = None
    ) -> AsyncIterator[TaskAgent]:
        """An agent for a new task, in a new workspace that has these files."""
        model = self.model_for(profile)
        task = await self.toolbox.create_task(Task(text, profile=profile, purpose=self.purpose, uploads=list(files)))
        try:
            await self.toolbox.upload(task.workspace, files)
            yield TaskAgent(Journal(self.toolbox, task, model.profile), model)
        finally:
            with contextlib.suppress(Failure):
                if not self.keeps_workspaces:
                    await asyncio.shield(self.toolbox.remove_workspace(task.workspace))

    async def attempt(self, task: CheckedTask, checks: list[Check] | None = None, *, unaided: bool = False) -> Verdict:
        """`checks` replace the task's own. With `unaided`, the model gets no tools."""
        journal = None
        try:
            async with self.fresh_agent(task.task, task.files, task.profile) as agent:
                journal = agent.journal
                last_step = await agent.run(agent.answer_unaided if unaided else None)
                if last_step.has_failed:
                    ending = "was stopped" if last_step.kind == "stop" else "gave up"
                    objections = [f"it {ending}: {shorten(last_step.output, 200).rstrip('.')}"]
                else:
                    attempt = Attempt(self.toolbox, journal.task, journal.steps)
                    results = [await check.objection(attempt) for check in checks or task.checks]
                    objections = [objection for objection in results if objection]
                await self.toolbox.describe_run(journal.task.run, reward=0 if objections else 1)
                return Verdict(task, journal, objections)
        except Failure as failure:
            return Verdict(task, journal, objections=[], error=str(failure))

    async def evaluate(self, tasks: list[CheckedTask], jobs: int, on_verdict: Callable[[Verdict], None]) -> JsonObject:
        """Attempt each task, `jobs` of them at a time, and return the report that `tasks eval --json` prints."""
        slots = asyncio.Semaphore(jobs)

        async def attempt(task: CheckedTask) -> Verdict:
            async with slots:
                verdict = await self.attempt(task)
            on_verdict(verdict)
            return verdict

        return _report(await asyncio.gather(*map(attempt, tasks)))


def _report(verdicts: list[Verdict]) -> JsonObject:
    rows = [verdict.as_json() for verdict in verdicts]
    steps = [step for verdict in verdicts if verdict.journal for step in verdict.journal.steps]
    calls = Counter(step.name for step in steps if step.kind == "call")
    failures = Counter(step.name for step in steps if step.kind == "call" and step.has_failed)
    passed = sum(verdict.has_passed for verdict in verdicts)
    return {
        "total": len(rows),
        "passed": passed,
        "passRate": passed / len(rows),
        "errors": sum(bool(verdict.error) for verdict in verdicts),
        "steps": sum(row["steps"] for row in rows),
        "tokens": sum(row["tokens"] for row in rows),
        "failingTools": [
            {"tool": tool, "failures": times, "calls": calls[tool]} for tool, times in failures.most_common(TOOLS_SHOWN)
        ],
        "tasks": rows,
    }

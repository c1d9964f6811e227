"""Working on a task: directly if it is simple, or else by a plan that is revised after each subtask."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from toolscore.common.errors import Failure
from toolscore.protocol.messages import JsonObject
from toolscore.tasks import prompts
from toolscore.tasks.context_window import head_and_tail
from toolscore.tasks.conversation import HUMAN_ASK, Ask, Conclusion, Conversation
from toolscore.tasks.journal import Journal, OverBudget, Paused
from toolscore.tasks.model import ChatModel
from toolscore.tasks.steps import Step
from toolscore.tasks.toolbox import StepConflict

MAX_REPORT_LENGTH = 4000


async def ask_nobody(question: str) -> None:
    return None


def ask_through_human_server(journal: Journal) -> Ask:
    """The question waits in the dashboard, and for `toolscore approvals`."""

    async def ask(question: str) -> str | None:
        task = journal.task
        said = await journal.toolbox.call(HUMAN_ASK, {"question": question}, task.workspace, task.run)
        return said.text if said else None

    return ask


@dataclass
class TaskAgent:
    journal: Journal
    model: ChatModel
    ask: Ask = ask_nobody

    async def run(self, way: Callable[[], Awaitable[Conclusion]] | None = None) -> Step:
        """To its end, a budget's, or the journal's allowance. Returns the latest step."""
        journal, toolbox, task = self.journal, self.journal.toolbox, self.journal.task
        if journal.steps and journal.steps[-1].kind == "end":
            return journal.steps[-1]
        if not journal.steps:
            await toolbox.describe_run(task.run, prompt=task.input, task=task.id, purpose=task.purpose)
        try:
            said = (await (way or self._solve)()).arguments
            end = await journal.run_step(
                Step("end", output=said.get("answer", ""), has_failed=said.get("success") is False)
            )
            await toolbox.describe_run(task.run, answer=head_and_tail(end.output, 100_000), success=not end.has_failed)
        except Paused:
            pass
        except OverBudget as reason:
            await journal.stop(str(reason))
        except StepConflict:
            raise
        except Failure as failure:
            with contextlib.suppress(Failure):  # it may be the gateway that is down
                await journal.stop(str(failure))
            raise
        return journal.steps[-1]

    async def answer_unaided(self) -> Conclusion:
        return await Conversation(
            self.journal, self.model, "unaided", prompts.UNAIDED, self.journal.task.input, []
        ).run()

    async def _solve(self) -> Conclusion:
        first = await self._consult(prompts.PLANNER, "", prompts.ACT)
        if first.tool != "plan":
            return await self._act(self.journal.task.input, "")
        remaining: list[JsonObject] = first.arguments["subtasks"]
        reports = ""
        while True:
            subtask, *remaining = remaining
            milestones = "; ".join(subtask.get("milestones", ()))
            part = f"{reports}\n\nYour part, and only this: {subtask['goal']}\nMilestones: {milestones or 'none'}"
            said = (await self._act(f"{subtask['goal']} {milestones}", part)).arguments
            outcome = "failed" if said.get("success") is False else "is done"
            reports += (
                f'\n\nThe subtask "{subtask["goal"]}" {outcome}: {head_and_tail(said["answer"], MAX_REPORT_LENGTH)}'
            )
            progress = (
                f"{reports}\n\nStill to do: {json.dumps(remaining, ensure_ascii=False) if remaining else 'nothing'}"
            )
            revision = await self._consult(prompts.REVISER, progress, prompts.FINISH)
            if revision.tool == "plan":
                remaining = revision.arguments["subtasks"]
            elif revision.tool or not remaining:  # mere words leave the plan as it is
                return revision

    async def _consult(self, instructions: str, progress: str, ending: JsonObject) -> Conclusion:
        brief = self._brief(progress)
        return await Conversation(
            self.journal, self.model, "planner", instructions, brief, [prompts.PLAN, ending]
        ).run()

    async def _act(self, query: str, part: str) -> Conclusion:
        instructions = f"{prompts.ACTOR}\n\n{self.journal.profile.instructions}".strip()
        actor = Conversation(
            self.journal, self.model, "actor", instructions, self._brief(part), [prompts.FINISH], self.ask
        )
        await actor.load_tools(query)
        return await actor.run()

    def _brief(self, more: str) -> str:
        task = self.journal.task
        files = f"\n\nFiles in the workspace: {', '.join(task.uploads[:100])}" if task.uploads else ""
        return f"The task: {task.input}{files}{more}"

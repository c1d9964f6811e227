"""Doing each step once. A task resumes by running its code from the start, with the stored steps as the results."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from toolscore.common.errors import Failure
from toolscore.common.text import count
from toolscore.manifest.schema.tasks import TaskProfile
from toolscore.tasks.steps import Step, Task
from toolscore.tasks.toolbox import Toolbox

UNKNOWN_OUTCOME = (
    "This call was interrupted, and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)


class OverBudget(Exception):
    pass


class Paused(Exception):
    """As many steps were taken as were asked for."""


@dataclass
class Journal:
    toolbox: Toolbox
    task: Task
    profile: TaskProfile
    steps: list[Step] = field(default_factory=list)
    on_step: Callable[[Step], None] = lambda _: None
    steps_allowed: int | None = None  # of new steps
    user_input: str | None = None  # by the user, for the next new step
    _next: int = 0

    @property
    def user_remarks(self) -> list[str]:
        """What the user has added along the way."""
        said = [*(each.input for each in self.steps if each.kind != "answer"), self.user_input]
        return [each for each in dict.fromkeys(said) if each and each != self.task.input]

    @property
    def turns(self) -> int:
        return sum(each.kind == "turn" for each in self.steps)

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.steps)

    async def run_step(self, step: Step, work: Callable[[Step], Awaitable[None]] | None = None) -> Step:
        """The stored one, or else this one, with what the work made of it."""
        if stored := await self._recall(step):
            return stored
        if self.steps_allowed == 0:
            raise Paused
        step.input, began = self.user_input, time.monotonic()
        if work:
            self._check_budgets(step)
            if step.kind == "call":
                step.is_open = True
                await self._store(len(self.steps), step)
            try:
                async with asyncio.timeout(None if step.kind == "answer" else self._seconds_left):
                    await work(step)
            except TimeoutError:
                step.seconds = time.monotonic() - began
                if step.is_open:
                    await self._close_as_unknown(len(self.steps) - 1)
                raise OverBudget(self._out_of_time) from None
        number = len(self.steps) - step.is_open
        step.seconds, step.is_open = round(time.monotonic() - began, 3), False
        await self._store(number, step)
        self._next, self.user_input, self.steps_allowed = (
            len(self.steps),
            None,
            self.steps_allowed and self.steps_allowed - 1,
        )
        return step

    async def stop(self, reason: str) -> None:
        await self._store(len(self.steps), Step("stop", output=reason, has_failed=True, input=self.user_input))

    async def _recall(self, wanted: Step) -> Step | None:
        while self._next < len(self.steps):
            stored, self._next = self.steps[self._next], self._next + 1
            if stored.kind == wanted.kind:
                if stored.is_open:
                    await self._close_as_unknown(self._next - 1)
                return stored
            if stored.kind != "stop":
                raise Failure(f"The task {self.task.id} cannot be resumed: its step {self._next} is not as expected.")
        return None

    async def _close_as_unknown(self, index: int) -> None:
        step = self.steps[index]
        step.is_open, step.has_failed, step.output = False, True, UNKNOWN_OUTCOME
        await self._store(index, step)

    async def _store(self, index: int, step: Step) -> None:
        await self.toolbox.store_step(self.task, index + 1, step)
        self.steps[index : index + 1] = [step]
        self.on_step(step)

    @property
    def _seconds_left(self) -> float:
        """Waiting for an answer does not count."""
        return self.profile.max_seconds - sum(each.seconds for each in self.steps if each.kind != "answer")

    @property
    def _out_of_time(self) -> str:
        return f"The budget of {self.profile.max_seconds:g} seconds is used up."

    def _check_budgets(self, step: Step) -> None:
        if self._seconds_left <= 0:
            raise OverBudget(self._out_of_time)
        if step.kind == "turn" and self.turns >= self.profile.max_steps:
            raise OverBudget(f"The budget of {count(self.profile.max_steps, 'step')} is used up.")
        if step.kind == "turn" and self.tokens >= self.profile.max_tokens:
            raise OverBudget(f"The budget of {count(self.profile.max_tokens, 'token')} is used up.")

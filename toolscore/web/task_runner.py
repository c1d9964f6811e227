"""Tasks as the gateway keeps them, and runs them for the Agent Protocol and the dashboard."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

import msgspec

from toolscore.client.gateway_client import GatewayClient
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background, first_of
from toolscore.common.threads import in_thread
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.manifest.loader import Manifest
from toolscore.manifest.schema.tasks import TaskSettings
from toolscore.protocol.server.reply import App, Receive, Scope, Send
from toolscore.records.recorder import Recorder
from toolscore.store.actors import Actor
from toolscore.store.approvals import ApprovalStore
from toolscore.store.tasks import Row, StepTaken, TaskStore
from toolscore.tasks.agent import TaskAgent, ask_through_human_server
from toolscore.tasks.journal import Journal
from toolscore.tasks.model import ChatModel
from toolscore.tasks.steps import Step, Task
from toolscore.tasks.toolbox import StepConflict, Toolbox

logger = logging.getLogger("toolscore")


@dataclass
class _LocalRun:
    """A task that this gateway is working on."""

    journal: Journal | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class TaskRunner:
    """Stores tasks and their steps, and runs them for the Agent Protocol and the dashboard."""

    def __init__(
        self,
        tasks: TaskStore,
        approvals: ApprovalStore,
        recorder: Recorder,
        keys: KeyChecker,
        app: App,
        closing: asyncio.Event,
        background: Background,
        current_manifest: Callable[[], Manifest],
    ) -> None:
        self._tasks = tasks
        self._approvals = approvals
        self._recorder = recorder
        self._keys = keys
        self._app = app
        self._closing = closing
        self._background = background
        self._current_manifest = current_manifest
        self._running: dict[str, _LocalRun] = {}  # by task

    @property
    def settings(self) -> TaskSettings:
        return self._current_manifest().settings.tasks

    async def create(self, task: Task, agent: str) -> Task:
        task.id = os.urandom(6).hex()
        task.workspace = task.workspace or task.run
        await asyncio.to_thread(self._tasks.create, task.id, agent, self._recorder.source.id, self._masked(task))
        return await self.get(task.id, agent)

    async def get(self, id: str, agent: str | None) -> Task:
        return _task_in(await asyncio.to_thread(self._tasks.get, id, agent))

    async def listed(
        self, agent: str | None, offset: int, limit: int, *, newest_first: bool = False
    ) -> tuple[list[Task], int]:
        rows, total = await asyncio.to_thread(self._tasks.list_page, agent, offset, limit, newest_first=newest_first)
        return [*map(_task_in, rows)], total

    async def change(self, task: Task, change: Callable[[Task], None]) -> None:
        def apply(content: bytes) -> bytes:
            change(stored := msgspec.json.decode(content, type=Task))
            return self._masked(stored)

        change(task)
        await asyncio.to_thread(self._tasks.change, task.id, apply)

    async def steps(self, task: Task, offset: int = 0, limit: int | None = None) -> list[Step]:
        return await in_thread(list, self.read_steps(task, offset, limit))

    def read_steps(self, task: Task, offset: int = 0, limit: int | None = None) -> Iterator[Step]:
        """The iterator blocks."""
        return (msgspec.json.decode(each, type=Step) for each in self._tasks.steps(task.id, offset, limit))

    async def count_steps(self, task: Task) -> int:
        return await asyncio.to_thread(self._tasks.count_steps, task.id)

    async def put_step(self, task: Task, number: int, step: Step, *, amends: bool = False) -> None:
        def put() -> None:
            self._tasks.put_step(task.id, number, self._masked(step), step.state, is_open=step.is_open, amends=amends)

        await asyncio.to_thread(put)

    async def claim(self, task: Task, runner: str) -> None:
        await asyncio.to_thread(self._tasks.claim, task.id, runner)

    async def beat(self, task: Task, runner: str) -> bool:
        return await asyncio.to_thread(self._tasks.beat, task.id, runner)

    async def release(self, task: Task, runner: str) -> None:
        await asyncio.to_thread(self._tasks.release, task.id, runner)
        if task.state == "stopped":  # a call may have asked just as the task was being stopped
            await self.withdraw_requests(task, Actor.agent(task.agent))

    async def withdraw_requests(self, task: Task, by: Actor, *, is_awaited: bool = False) -> None:
        withdraw = self._approvals.withdraw_of_run
        await asyncio.to_thread(withdraw, task.agent, task.run, "The task was stopped.", by, is_awaited=is_awaited)

    async def stop(self, task: Task, by: Actor) -> None:
        """Withdraw its requests and cancel its turn or call. A runner in another process learns it within a second."""
        await self.store_stop(task, "The admin stopped it.")
        await asyncio.to_thread(self._tasks.revoke_claim, task.id)
        await self.withdraw_requests(task, by, is_awaited=task.state in ("running", "waiting"))
        if (run := self._running.get(task.id)) and run.journal:
            run.journal.claim.lose()
            await run.ended.wait()

    async def store_stop(self, task: Task, reason: str) -> None:
        """Stores a "stop" step, so that whoever is running the task is refused the next one."""
        while not ((steps := await self.steps(task)) and steps[-1].kind == "end"):
            with contextlib.suppress(StepTaken):
                await self.put_step(task, len(steps) + 1, Step("stop", output=reason, has_failed=True))
                return

    @contextlib.asynccontextmanager
    async def toolbox(self, task: Task) -> AsyncIterator[Toolbox]:
        async with GatewayClient.in_process(self._serve_request, key=self._keys.on_behalf_of(task.agent)) as client:
            yield Toolbox(client)

    @contextlib.asynccontextmanager
    async def agent(
        self, task: Task, *, is_single_step: bool = False, user_input: str | None = None
    ) -> AsyncIterator[TaskAgent]:
        """An agent that takes a single step is given `user_input`, which also answers a question that it asks."""

        async def answer_with_input(question: str) -> str | None:
            return user_input

        if task.id in self._running:
            raise StepTaken("A step of this task is running. Wait for it to end.")
        run = self._running[task.id] = _LocalRun()
        try:
            model = await in_thread(ChatModel, self.settings.profile(task.profile))
            async with self.toolbox(task) as toolbox, contextlib.aclosing(model):
                steps = await self.steps(task)
                steps_allowed = 1 if is_single_step else None
                journal = run.journal = Journal(
                    toolbox, task, model.profile, steps, steps_allowed=steps_allowed, user_input=user_input
                )
                ask = answer_with_input if is_single_step else ask_through_human_server(journal)
                yield TaskAgent(journal, model, ask)
        finally:
            del self._running[task.id]
            run.ended.set()

    async def run_in_background(self, task: Task) -> None:
        """An error that keeps the task from starting is raised here. A later one stops the task."""
        async with contextlib.AsyncExitStack() as starting:
            agent = await starting.enter_async_context(self.agent(task))
            await agent.journal.claim.take()  # so that it shows as running when this returns
            stack = starting.pop_all()

        async def run() -> None:
            reason = "The gateway was stopped."
            async with stack:
                try:
                    await first_of(agent.run(), self._closing.wait())
                except Failure as failure:
                    logger.warning("The task %s has stopped. %s", task.id, failure)
                    if isinstance(failure, StepConflict):
                        return
                    reason = str(failure)
                with contextlib.suppress(Failure):
                    steps = await self.steps(task)
                    is_ours = len(steps) == len(agent.journal.steps)  # or another has taken it over
                    if is_ours and not (steps and steps[-1].is_last):
                        await self.store_stop(task, reason)

        self._background.spawn(run())

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A fault in a route reaches the task as a failed request, as it would over a socket, and so stops it."""
        try:
            await self._app(scope, receive, send)
        except Exception:
            logger.exception("A task's request to %s failed.", scope["path"])

    def _masked(self, value: Task | Step) -> bytes:
        """Only free text is masked, because a secret could equal one of our own keys or values."""
        masker, fields = self._recorder.masker, msgspec.to_builtins(value)
        texts = {key: fields[key] for key in fields.keys() & {"input", "additionalInput", "name", "output", "details"}}
        return msgspec.json.encode(fields | {key: msgspec.Raw(masker.json(each)) for key, each in texts.items()})


def _task_in(row: Row) -> Task:
    stored = msgspec.json.decode(row.content, type=Task)
    return msgspec.structs.replace(
        stored, agent=row.agent, state=row.state, created=row.created, waiting_for=row.waiting_for
    )

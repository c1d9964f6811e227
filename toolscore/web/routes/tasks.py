"""The routes by which whoever runs a task stores its steps, and the dashboard's for starting and following one."""

from typing import Annotated, TypeVar

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from toolscore.common.errors import Failure, UsageError
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.identity import Identity
from toolscore.protocol import limits
from toolscore.protocol.messages import JsonObject
from toolscore.store.actors import Actor
from toolscore.store.audit import AuditLog
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE
from toolscore.tasks.steps import Step, Task
from toolscore.web.auth.access import AgentDependency
from toolscore.web.auth.actors import Admin
from toolscore.web.bodies import as_json, read_object
from toolscore.web.lists import Page, PageRequest, as_list, as_object_with_list, link_to_next_page
from toolscore.web.task_runner import TaskRunner

T = TypeVar("T")
RunnerId = Annotated[str, Path(pattern=r"^[\w-]{1,32}$")]
WithPictures = Annotated[bool, Query(description="Include the pictures that the calls returned.")]

MAX_TASK_BYTES = 2**19
TASKS_LISTED = 200


def own_task_routes(runner: TaskRunner, calling_agent: AgentDependency) -> APIRouter:
    routes, an_agent = APIRouter(prefix="/tasks"), Depends(calling_agent)

    @routes.get("")
    async def list_own_tasks(agent: Annotated[str, an_agent], page: Page) -> Response:
        """The latest tasks, newest first. Without a `limit`, a page has 200."""
        tasks, headers = await _page_of_tasks(runner, agent, page)
        return await as_list(page.request, tasks, headers)

    @routes.post("", status_code=201)
    async def store_task(agent: Annotated[str, an_agent], request: Request) -> Response:
        """Store a task that the caller will run. To have the gateway run it, use the Agent Protocol."""
        return as_json(await runner.create(await _read_task(request), agent), 201)

    @routes.get("/{id}")
    async def read_own_task(
        agent: Annotated[str, an_agent], id: str, page: Page, pictures: WithPictures = True
    ) -> Response:
        """`offset` and `limit` choose among its steps."""
        return await _with_steps(runner, await runner.get(id, agent), page, has_pictures=pictures)

    @routes.put("/{id}/steps/{number}", status_code=204)
    async def store_step(
        agent: Annotated[str, an_agent], id: str, number: Annotated[int, Path(ge=1, le=10**6)], request: Request
    ) -> None:
        """Store the next step, or update one that is still open. Any other number gives 409."""
        task, given = await runner.get(id, agent), await read_object(request, limits.REQUEST_BYTES, '{"kind": "stop"}')
        await runner.put_step(task, number, step := converted(given, Step))
        if step.kind == "stop":
            await runner.withdraw_requests(task, Actor.agent(agent))

    @routes.put("/{id}/runners/{runner_id}", status_code=204)
    async def claim_task(agent: Annotated[str, an_agent], id: str, runner_id: RunnerId) -> None:
        """Say that you are running the task, under an id of your choice. Any earlier runner loses it."""
        await runner.claim(await runner.get(id, agent), runner_id)

    @routes.post("/{id}/runners/{runner_id}/heartbeat")
    async def send_heartbeat(agent: Annotated[str, an_agent], id: str, runner_id: RunnerId) -> JsonObject:
        """Send this every second. Once `isRunner` is false, the task has been stopped or taken over."""
        task = await runner.get(id, agent)
        return {"isRunner": await runner.beat(task, runner_id), "waitingFor": task.waiting_for}

    @routes.delete("/{id}/runners/{runner_id}", status_code=204)
    async def release_task(agent: Annotated[str, an_agent], id: str, runner_id: RunnerId) -> None:
        await runner.release(await runner.get(id, agent), runner_id)

    return routes


def admin_task_routes(runner: TaskRunner, keys: KeyChecker, audit: AuditLog) -> APIRouter:
    routes = APIRouter(prefix="/tasks")

    @routes.get("")
    async def list_tasks(page: Page) -> Response:
        """The latest tasks, and the model profiles. If no model is set up, `lack` says what is missing."""
        (tasks, headers), model_problem = await _page_of_tasks(runner, None, page), None
        try:
            runner.settings.profile()
        except UsageError as error:
            model_problem = str(error)
        fields = {"profiles": list(runner.settings.profiles), "lack": model_problem, "hasMore": bool(headers)}
        return await as_object_with_list(page.request, fields, "tasks", tasks, headers)

    @routes.post("", status_code=201)
    async def start_task(request: Request, by: Admin) -> Response:
        """With `input`, and optionally `agent`, `profile` and `workspace`. The gateway runs it to its end."""
        wanted = await _read_task(request)
        runner.settings.profile(wanted.profile)
        task = await runner.create(wanted, await keys.agent_named(wanted.agent or DEFAULT_AGENT))
        await audit.note(by, "task.start", task.id, {"agent": task.agent})
        try:
            await runner.run_in_background(task)
        except Failure as failure:
            await runner.store_stop(task, str(failure))
            raise
        return as_json(task, 201)

    @routes.get("/{id}")
    async def read_task(id: str, page: Page, pictures: WithPictures = True) -> Response:
        """`offset` and `limit` choose among its steps."""
        return await _with_steps(runner, await runner.get(id, None), page, has_pictures=pictures)

    @routes.post("/{id}/resume", status_code=204)
    async def resume_task(id: str, by: Admin) -> None:
        task = await runner.get(id, None)
        await runner.run_in_background(task)
        await audit.note(by, "task.resume", id, {"agent": task.agent})

    @routes.post("/{id}/stop", status_code=204)
    async def stop_task(id: str, by: Admin) -> None:
        """Its turn or call is cancelled, and its requests for approvals and answers are withdrawn."""
        task = await runner.get(id, None)
        await runner.stop(task, by)
        await audit.note(by, "task.stop", id, {"agent": task.agent})

    return routes


def converted(given: JsonObject, kind: type[T]) -> T:
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"{error}.") from None


async def _read_task(request: Request) -> Task:
    task = converted(await read_object(request, MAX_TASK_BYTES, '{"input": "Count the rows."}'), Task)
    if not task.input.strip():
        raise HTTPException(422, "The task is empty. Say what is to be done.")
    Identity(DEFAULT_AGENT, task.workspace or DEFAULT_WORKSPACE).checked()
    return task


async def _page_of_tasks(runner: TaskRunner, agent: str | None, page: PageRequest) -> tuple[list[Task], dict[str, str]]:
    """The tasks, and the header that leads to the older ones."""
    limit = min(page.limit or TASKS_LISTED, TASKS_LISTED)
    tasks, total = await runner.listed(agent, page.offset, limit, newest_first=True)
    end = page.offset + len(tasks)
    return tasks, link_to_next_page(page.request, offset=end) if end < total else {}


async def _with_steps(runner: TaskRunner, task: Task, page: PageRequest, *, has_pictures: bool) -> Response:
    numbers = page.of(range(await runner.count_steps(task)))
    steps = runner.read_steps(task, page.offset, len(numbers))
    shown = steps if has_pictures else map(_without_pictures, steps)
    return await as_object_with_list(page.request, msgspec.to_builtins(task), "steps", shown, page.headers)


def _without_pictures(step: Step) -> Step:
    step.details.pop("pictures", None)
    return step

"""The routes by which whoever runs a task stores its steps, and the dashboard's for starting and following one."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response

from toolscore.gateway.call import Identity
from toolscore.gateway.keys import Keys
from toolscore.kit.errors import Failure, UsageError
from toolscore.protocol import limits
from toolscore.protocol.messages import JsonObject
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE
from toolscore.tasks.steps import Step, Task
from toolscore.web.bodies import as_json, read_object
from toolscore.web.task_host import TaskHost

T = TypeVar("T")

LARGEST_TASK = 2**19
TASKS_LISTED = 200


def own_task_routes(host: TaskHost, calling_agent: Callable[..., Awaitable[str]]) -> APIRouter:
    routes, an_agent = APIRouter(prefix="/tasks"), Depends(calling_agent)

    @routes.get("")
    async def list_own_tasks(agent: Annotated[str, an_agent]) -> Response:
        """The latest, newest first."""
        return as_json((await host.listed(agent, 0, TASKS_LISTED, newest_first=True))[0])

    @routes.post("", status_code=201)
    async def store_task(agent: Annotated[str, an_agent], request: Request) -> Response:
        """One that the caller will run. To have the gateway run it, use the Agent Protocol."""
        return as_json(await host.create(await _read_task(request), agent), 201)

    @routes.get("/{id}")
    async def read_own_task(agent: Annotated[str, an_agent], id: str) -> Response:
        return await _with_steps(host, await host.get(id, agent))

    @routes.put("/{id}/steps/{number}", status_code=204)
    async def store_step(
        agent: Annotated[str, an_agent], id: str, number: Annotated[int, Path(ge=1, le=10**6)], request: Request
    ) -> None:
        """The next one, or one that is open. Any other gives 409."""
        task, given = await host.get(id, agent), await read_object(request, limits.REQUEST_BYTES, '{"kind": "stop"}')
        await host.put_step(task, number, converted(given, Step))

    return routes


def admin_task_routes(host: TaskHost, keys: Keys) -> APIRouter:
    routes = APIRouter(prefix="/tasks")

    @routes.get("")
    async def list_tasks() -> Response:
        """The latest, with the profiles, and what is lacking if there is no model."""
        tasks, lack = (await host.listed(None, 0, TASKS_LISTED, newest_first=True))[0], None
        try:
            host.settings.profile()
        except UsageError as error:
            lack = str(error)
        return as_json({"tasks": tasks, "profiles": list(host.settings.profiles), "lack": lack})

    @routes.post("", status_code=201)
    async def start_task(request: Request) -> Response:
        """With `input`, and optionally `agent`, `profile` and `workspace`. The gateway runs it to its end."""
        wanted = await _read_task(request)
        host.settings.profile(wanted.profile)
        task = await host.create(wanted, await keys.agent_named(wanted.agent or DEFAULT_AGENT))
        try:
            await host.run_in_background(task)
        except Failure as failure:
            await host.stop(task, str(failure))
            raise
        return as_json(task, 201)

    @routes.get("/{id}")
    async def read_task(id: str) -> Response:
        return await _with_steps(host, await host.get(id, None))

    @routes.post("/{id}/resume", status_code=204)
    async def resume_task(id: str) -> None:
        await host.run_in_background(await host.get(id, None))

    @routes.post("/{id}/stop", status_code=204)
    async def stop_task(id: str) -> None:
        """After the step that it is at."""
        await host.stop(await host.get(id, None), "The admin stopped it.")

    return routes


def converted(given: JsonObject, kind: type[T]) -> T:
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"{error}.") from None


async def _read_task(request: Request) -> Task:
    task = converted(await read_object(request, LARGEST_TASK, '{"input": "Count the rows."}'), Task)
    if not task.input.strip():
        raise HTTPException(422, "The task is empty. Say what is to be done.")
    Identity(DEFAULT_AGENT, task.workspace or DEFAULT_WORKSPACE).checked()
    return task


async def _with_steps(host: TaskHost, task: Task) -> Response:
    return as_json({**msgspec.to_builtins(task), "steps": await host.steps(task)})

"""The Agent Protocol. A task has a workspace, whose files are its artifacts, and each request takes one step."""

import asyncio
import base64
import math
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.datastructures import UploadFile

from toolscore.common.errors import Outage
from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.tasks.steps import Step, Task
from toolscore.web.auth.access import AgentDependency
from toolscore.web.bodies import as_json, read_object
from toolscore.web.body_limits import with_body_limit
from toolscore.web.forwarding import require_workspace_here
from toolscore.web.lists import as_object_with_list
from toolscore.web.routes.tasks import MAX_TASK_BYTES, converted
from toolscore.web.routes.workspaces import response_exit_stack, send_download
from toolscore.web.task_runner import TaskRunner

PREFIX = "/ap/v1"
# A form is kept in a temporary file of the gateway's until all of it has come.
MAX_UPLOAD_BYTES, UPLOADS_AT_ONCE = 2**30, 4
_MAX_STEPS = 10**9  # which keeps a page's start within the database's integers
Number = Annotated[int | None, Query(ge=1, lt=2**31)]


class _Body(msgspec.Struct):
    input: str | None = None
    additional_input: dict[str, Any] | None = None


@dataclass
class _Page:
    number: int
    size: int

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    def of(self, name: str, items: list[JsonObject], total: int | None = None) -> Response:
        """With a `total`, the items are this page's already."""
        shown, total = (items[self.start : self.start + self.size], len(items)) if total is None else (items, total)
        return as_json({name: shown, "pagination": self.describe(total)})

    def describe(self, total: int) -> JsonObject:
        counts = {"total_items": total, "total_pages": math.ceil(total / self.size)}
        return {**counts, "current_page": self.number, "page_size": self.size}


async def _page(
    current_page: Number = None, page_size: Number = None, page: Number = None, pageSize: Number = None
) -> _Page:
    """The last two are AutoGPT Forge's spellings."""
    return _Page(current_page or page or 1, min(page_size or pageSize or 10, 1000))


def agent_protocol_routes(runner: TaskRunner, workspaces: Workspaces, calling_agent: AgentDependency) -> APIRouter:
    async def own_task(task_id: str, agent: Annotated[str, Depends(calling_agent)], request: Request) -> Task:
        task = await runner.get(task_id, agent)
        await require_workspace_here(request, _owner(task))
        return task

    routes, tasks = APIRouter(prefix=PREFIX, tags=["Agent Protocol"]), APIRouter(prefix="/agent/tasks")

    @routes.get("/heartbeat")
    async def heartbeat() -> Response:
        return Response("Server is running.", media_type="text/plain")

    @tasks.post("")
    async def create_agent_task(agent: Annotated[str, Depends(calling_agent)], request: Request) -> Response:
        """`additional_input.profile` chooses a profile."""
        body = await _read_body(request)
        given = {"input": body.input or "", "additionalInput": (more := body.additional_input or {})}
        task = converted({**given, "profile": more.get("profile")}, Task)
        if task.profile:
            runner.settings.profile(task.profile)
        return as_json(_as_task(await runner.create(task, agent)))

    @tasks.get("")
    async def list_agent_tasks(
        agent: Annotated[str, Depends(calling_agent)], page: Annotated[_Page, Depends(_page)]
    ) -> Response:
        found, total = await runner.listed(agent, page.start, page.size)
        return page.of("tasks", [*map(_as_task, found)], total)

    @tasks.get("/{task_id}")
    async def get_agent_task(task: Annotated[Task, Depends(own_task)]) -> Response:
        await _refresh_files(runner, task)
        return as_json(_as_task(task))

    tasks.include_router(_step_routes(runner, Depends(own_task)), prefix="/{task_id}/steps")
    tasks.include_router(_artifact_routes(runner, workspaces, Depends(own_task)), prefix="/{task_id}/artifacts")
    routes.include_router(tasks)
    return routes


def _step_routes(runner: TaskRunner, a_task: Any) -> APIRouter:
    routes = APIRouter()

    @routes.post("")
    async def execute_agent_task_step(task: Annotated[Task, a_task], request: Request) -> Response:
        """`input` answers a question, or else adds to the task.

        After the end this returns that step again; after a stop it tries again.
        """
        return as_json(await _take_step(runner, task, await _read_body(request)))

    @routes.get("")
    async def list_agent_task_steps(
        task: Annotated[Task, a_task], page: Annotated[_Page, Depends(_page)], request: Request
    ) -> Response:
        numbered = enumerate(runner.read_steps(task, min(page.start, _MAX_STEPS), page.size), page.start + 1)
        fields = {"pagination": page.describe(await runner.count_steps(task))}
        return await as_object_with_list(request, fields, "steps", (_as_step(task, *each) for each in numbered))

    @routes.get("/{step_id}")
    async def get_agent_task_step(task: Annotated[Task, a_task], step_id: str) -> Response:
        if named := re.fullmatch(rf"{task.id}-([1-9][0-9]{{0,6}})", step_id):
            for step in await runner.steps(task, int(named[1]) - 1, 1):
                return as_json(_as_step(task, int(named[1]), step))
        raise HTTPException(404, "This task has no such step.")

    return routes


def _artifact_routes(runner: TaskRunner, workspaces: Workspaces, a_task: Any) -> APIRouter:
    routes = APIRouter()
    uploading = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(UPLOADS_AT_ONCE))  # by agent

    @routes.get("")
    async def list_agent_task_artifacts(
        task: Annotated[Task, a_task], page: Annotated[_Page, Depends(_page)]
    ) -> Response:
        await _refresh_files(runner, task)
        return page.of("artifacts", [_as_artifact(task, path) for path in sorted(task.files)])

    @routes.post("")
    async def upload_agent_task_artifacts(
        task: Annotated[Task, a_task], request: Request, relative_path: str = ""
    ) -> Response:
        """A form with `file`, and optionally the folder for it as `relative_path`."""
        async with (
            uploading[task.agent],
            with_body_limit(request, MAX_UPLOAD_BYTES).form(max_files=1, max_fields=10) as form,
            runner.toolbox(task) as toolbox,
        ):
            if not isinstance(file := form.get("file"), UploadFile):
                raise HTTPException(422, 'Send a multipart form with the field "file". With curl: -F file=@NAME.')
            path = _upload_path(file.filename or "", str(form.get("relative_path") or relative_path))
            await toolbox.upload(task.workspace, {path: _chunks(file)})

        def note(stored: Task) -> None:
            stored.uploads, stored.files = sorted({*stored.uploads, path}), {**stored.files, path: file.size or 0}

        await runner.change(task, note)
        return as_json(_as_artifact(task, path))

    @routes.get("/{artifact_id}")
    async def download_agent_task_artifact(
        task: Annotated[Task, a_task], artifact_id: str, stack: Annotated[AsyncExitStack, Depends(response_exit_stack)]
    ) -> Response:
        with suppress(ValueError):
            path = base64.urlsafe_b64decode(f"{artifact_id}==").decode()
            if _as_artifact(task, path)["artifact_id"] == artifact_id and path.isprintable():
                return await send_download(
                    workspaces, stack, _owner(task), PurePosixPath(path).name, do="get", path=path
                )
        raise HTTPException(404, "This task has no such artifact.")

    return routes


async def _take_step(runner: TaskRunner, task: Task, body: _Body) -> JsonObject:
    if not task.input.strip():
        if not (given := (body.input or "").strip()):
            raise HTTPException(422, "This task has no input. Give one with its first step.")
        await runner.change(task, lambda each: setattr(each, "input", given))

    if task.state in ("done", "failed") and body.input and body.input != task.input:
        raise HTTPException(409, "This task has ended, so it takes no more input. Create another.")

    async with runner.agent(task, is_single_step=True, user_input=body.input) as agent:
        steps, before = agent.journal.steps, len(agent.journal.steps)
        try:
            await agent.run()
        except Outage:
            if len(steps) == before:  # otherwise its last step says so
                raise
        if len(steps) > before:
            files = await _refresh_files(runner, task) if steps[-1].kind == "call" else []
            if files or body.additional_input:
                steps[-1].details = {**steps[-1].details, "files": files, "additionalInput": body.additional_input}
                await runner.put_step(task, len(steps), steps[-1], amends=True)
    stored = (await runner.steps(task, len(steps) - 1, 1))[0]  # in which secrets are masked
    return _as_step(task, len(steps), stored)


async def _refresh_files(runner: TaskRunner, task: Task) -> list[str]:
    """Returns those that are new, or of another size."""
    async with runner.toolbox(task) as toolbox:
        before, files = task.files, await toolbox.files(task.workspace)
    if files != before:
        await runner.change(task, lambda each: setattr(each, "files", files))
    return [path for path, size in files.items() if before.get(path) != size]


async def _read_body(request: Request) -> _Body:
    try:
        return converted(await read_object(request, MAX_TASK_BYTES, '{"input": "Count the rows."}'), _Body)
    except HTTPException as error:
        raise HTTPException(422 if error.status_code == 400 else error.status_code, error.detail) from None


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while data := await file.read(2**18):
        yield data


def _upload_path(name: str, folder: str) -> str:
    """Forge's `relative_path` may end in the file's name."""
    name, within = PurePosixPath(name.replace("\\", "/")).name, PurePosixPath(folder.replace("\\", "/"))
    path = within if within.name == name else within / name
    if not name or path.is_absolute() or ".." in path.parts or not str(path).isprintable():
        raise HTTPException(422, "The file needs a name, and relative_path must be a folder inside the workspace.")
    return str(path)


def _owner(task: Task) -> str:
    return Identity(task.agent, task.workspace or task.run).owner


def _as_task(task: Task) -> JsonObject:
    artifacts = [_as_artifact(task, path) for path in sorted(task.files)]
    return {"task_id": task.id, "input": task.input, "additional_input": task.additional_input, "artifacts": artifacts}


def _as_step(task: Task, number: int, step: Step) -> JsonObject:
    details = {
        key: value
        for key, value in step.details.items()
        if key not in ("files", "additionalInput", "tools", "pictures")
    }
    return {
        "task_id": task.id,
        "step_id": f"{task.id}-{number}",
        "name": f"{step.kind} {step.name}".strip(),
        "status": "running" if step.is_open else "completed",
        "input": step.input,
        "additional_input": step.details.get("additionalInput") or {},
        "output": step.output,
        "additional_output": {**details, "kind": step.kind, "failed": step.has_failed, "tokens": step.tokens},
        "artifacts": [_as_artifact(task, str(path)) for path in step.details.get("files") or ()],
        "is_last": step.is_last,
    }


def _as_artifact(task: Task, path: str) -> JsonObject:
    folder, _, name = path.rpartition("/")
    return {
        "artifact_id": base64.urlsafe_b64encode(path.encode()).decode().rstrip("="),
        "agent_created": path not in task.uploads,
        "file_name": name,
        "relative_path": folder,
    }

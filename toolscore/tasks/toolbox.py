"""What a task needs from the gateway: tools, a workspace, and a place to store its steps."""

import asyncio
import json
from collections.abc import AsyncIterable, Mapping
from typing import NamedTuple

import msgspec

from toolscore.client.episodes import EpisodeClient
from toolscore.client.gateway_client import GatewayClient
from toolscore.client.rest import escaped_path, path_segment
from toolscore.common.errors import Failure
from toolscore.protocol.messages import JsonObject, readable
from toolscore.tasks.steps import Step, Task

MAX_FILES = 1000
MAX_FOLDERS = 100
_UNLISTED_FOLDERS = (".toolscore", ".git", ".venv", "node_modules", "__pycache__")
_REPEAT_STATUSES = (202, 429)  # the call waits for a person, or has met a rate limit
_NO_SUCH_TOOL_STATUSES = (404, 405)
_REFUSAL_STATUSES = (400, 403, 413)


class StepConflict(Failure):
    """Somebody else has stored this step, so the task was stopped or is being run elsewhere."""

    def __init__(self, task_id: str) -> None:
        super().__init__(f"The task {task_id} was stopped, or is being run elsewhere.")


class Observation(NamedTuple):
    """A tool's result, as the text that the model reads."""

    text: str
    has_failed: bool = False
    result: JsonObject | None = None  # the whole of it, with any pictures


class Toolbox:
    """The gateway's routes for one agent, in the terms that the tasks use. With an `episode`, it has only its tools."""

    def __init__(self, gateway: GatewayClient, episode: EpisodeClient | None = None) -> None:
        self.gateway = gateway
        self._rest = gateway.rest
        self._tool_routes = episode.rest if episode else gateway.rest

    async def create_task(self, task: Task) -> Task:
        return msgspec.convert(await self._rest.post("tasks", msgspec.to_builtins(task)), Task)

    async def tasks(self) -> list[Task]:
        """Newest first."""
        # A task that is created between two pages makes the second repeat one.
        return list({each["id"]: msgspec.convert(each, Task) async for each in self._rest.items("tasks")}.values())

    async def task(self, id: str) -> tuple[Task, list[Step]]:
        found = await self._rest.get(f"tasks/{path_segment(id)}")
        return msgspec.convert(found, Task), msgspec.convert(found["steps"], list[Step])

    async def store_step(self, task: Task, number: int, step: Step) -> None:
        route = f"tasks/{task.id}/steps/{number}"
        response = await self._rest.request("PUT", route, msgspec.to_builtins(step), accept=[409])
        if response.status_code == 409:
            raise StepConflict(task.id)

    async def search(self, query: str, limit: int) -> list[JsonObject]:
        found = await self._tool_routes.get("search", query=query[:2000], limit=limit)
        return list(found["tools"])

    async def call(self, tool: str, arguments: JsonObject, workspace: str | None, run: str) -> Observation | None:
        """Returns None if the agent has no such tool. It waits for approvals and for rate limits to pass."""
        if not tool or "/" in tool:
            return None
        while True:
            response = await self._tool_routes.request(
                "POST",
                f"tools/{path_segment(tool)}",
                arguments,
                query={"workspace": workspace, "run": run},
                accept=[*_REPEAT_STATUSES, *_NO_SUCH_TOOL_STATUSES, *_REFUSAL_STATUSES],
            )
            if response.status_code not in _REPEAT_STATUSES:
                break
            await asyncio.sleep(float(response.headers.get("retry-after", 0.5)))
        result = self._rest.json_of(response)
        if response.status_code in _NO_SUCH_TOOL_STATUSES:
            if "error" in result:  # it is the episode that is missing
                raise Failure(result["error"]["message"])
            return None
        if "detail" in result and not response.is_success:
            return Observation(str(result["detail"]), has_failed=True)
        return Observation(text_of(result), has_failed=bool(result.get("isError")), result=result)

    async def runs(self) -> list[JsonObject]:
        """Oldest first."""
        return sorted([each async for each in self._rest.items("runs")], key=lambda each: each["startedAt"])

    async def calls_of(self, run: str) -> list[JsonObject]:
        response = await self._rest.request("GET", f"runs/{path_segment(run)}")
        lines = map(json.loads, response.content.splitlines())
        return [line for line in lines if line["type"] == "call"]

    async def starting_files(self, run: str, workspace: str | None) -> list[str] | None:
        """The files that a run started with, those nearest the top first. None if no checkpoint has them."""
        route = f"runs/{path_segment(run)}/files"
        response = await self._rest.request("GET", route, query={"workspace": workspace}, accept=[404])
        if not response.is_success:
            return None
        paths = (each for each in self._rest.json_of(response) if set(each.split("/")).isdisjoint(_UNLISTED_FOLDERS))
        return sorted(paths, key=lambda path: (path.count("/"), path))

    async def starting_file(self, run: str, workspace: str | None, path: str) -> bytes | None:
        route, query = f"runs/{path_segment(run)}/files", {"workspace": workspace, "path": path}
        response = await self._rest.request("GET", route, query=query, accept=[404])
        return response.content if response.is_success else None

    async def describe_run(self, run: str, **metadata: object) -> None:
        await self._rest.put(f"runs/{path_segment(run)}", metadata)

    async def store_turn(self, run: str, number: int, turn: JsonObject) -> None:
        """If the gateway is too old for this, or refuses the turn, the task goes on. An export then has a warning."""
        route = f"runs/{path_segment(run)}/turns/{number}"
        await self._rest.request("PUT", route, turn, accept=[400, 404, 405, 413])

    async def upload(self, workspace: str | None, files: Mapping[str, bytes | AsyncIterable[bytes]]) -> None:
        for path, content in files.items():
            await self._rest.put(_file_route(workspace, path), content)

    async def download(self, workspace: str | None, path: str) -> bytes | None:
        """Returns None if the path is not a file."""
        response = await self._rest.request("GET", _file_route(workspace, path), accept=[400, 404])
        return response.content if "content-disposition" in response.headers else None

    async def files(self, workspace: str | None) -> dict[str, int]:
        """The size of each file, by its path. If there are very many, those nearest the top are listed."""
        sizes: dict[str, int] = {}
        folders = [""]
        for number, folder in enumerate(folders):  # the loop adds to the list, so this goes breadth first
            if number >= MAX_FOLDERS or len(sizes) >= MAX_FILES:
                break
            for entry in await self._entries(workspace, folder):
                if entry["type"] == "file":
                    sizes[folder + entry["name"]] = entry["size"]
                elif entry["type"] == "folder" and entry["name"] not in _UNLISTED_FOLDERS:
                    folders.append(f"{folder}{entry['name']}/")
        return dict(list(sizes.items())[:MAX_FILES])

    async def _entries(self, workspace: str | None, folder: str) -> list[JsonObject]:
        response = await self._rest.request("GET", _file_route(workspace, folder), accept=[400, 404])
        entries = self._rest.json_of(response) if response.is_success else []
        return [entry for entry in entries if entry["name"].isprintable()]


def text_of(result: JsonObject) -> str:
    return readable(result, "; not shown") or "Done."


def _file_route(workspace: str | None, path: str) -> str:
    return f"workspaces/{workspace}/files/{escaped_path(path)}"

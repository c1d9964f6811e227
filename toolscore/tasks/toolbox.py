"""The gateway, as an agent reaches it over REST."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
import msgspec

from toolscore.common.errors import Failure, Outage
from toolscore.protocol.messages import JsonObject, readable
from toolscore.tasks.steps import Step, Task

MOST_FILES, MOST_FOLDERS = 1000, 100
_NOT_LISTED = (".toolscore", ".git", ".venv", "node_modules", "__pycache__")


class StepConflict(Failure):
    """Somebody else has stored this step."""


class Observation(NamedTuple):
    text: str
    has_failed: bool = False


class Toolbox:
    def __init__(self, client: httpx2.AsyncClient) -> None:
        """The client has the gateway's address and the agent's key."""
        self._client = client

    async def create_task(self, task: Task) -> Task:
        return msgspec.convert(await self._json("POST", "tasks", content=msgspec.json.encode(task)), Task)

    async def tasks(self) -> list[Task]:
        return msgspec.convert(await self._json("GET", "tasks"), list[Task])

    async def task(self, id: str) -> tuple[Task, list[Step]]:
        found = await self._json("GET", f"tasks/{quote(id, safe='')}")
        return msgspec.convert(found, Task), msgspec.convert(found["steps"], list[Step])

    async def store_step(self, task: Task, number: int, step: Step) -> None:
        response = await self._request(
            "PUT", f"tasks/{task.id}/steps/{number}", 409, content=_encoded(msgspec.to_builtins(step))
        )
        if response.status_code == 409:
            raise StepConflict(f"The task {task.id} was stopped, or is being run elsewhere.")

    async def search(self, query: str, limit: int) -> list[JsonObject]:
        return list((await self._json("GET", "search", params={"query": query[:2000], "limit": limit}))["tools"])

    async def call(self, tool: str, arguments: JsonObject, workspace: str | None, run: str) -> Observation | None:
        """None if the agent has no such tool. It waits out approvals and rate limits."""
        options = {"content": _encoded(arguments), "params": {"workspace": workspace, "run": run}}
        while True:
            response = await self._request(
                "POST", f"tools/{quote(tool, safe='')}", 400, 403, 404, 405, 413, 429, **options
            )
            if response.status_code not in (202, 429):
                break
            await asyncio.sleep(float(response.headers.get("retry-after", 0.5)))
        if response.status_code in (404, 405):
            return None
        result = response.json()
        if "detail" in result and not response.is_success:
            return Observation(str(result["detail"]), True)
        return Observation(text_of(result), bool(result.get("isError")))

    async def runs(self) -> list[JsonObject]:
        return list(await self._json("GET", "runs"))

    async def calls_of(self, run: str) -> list[JsonObject]:
        lines = (await self._request("GET", f"runs/{quote(run, safe='')}")).content.splitlines()
        return [each for each in map(json.loads, lines) if each["type"] == "call"]

    async def describe_run(self, run: str, **metadata: object) -> None:
        await self._request("PUT", f"runs/{run}", content=_encoded(metadata))

    async def upload(self, workspace: str | None, files: Mapping[str, bytes | AsyncIterable[bytes]]) -> None:
        for path, content in files.items():
            await self._request("PUT", _file_route(workspace, path), content=content)

    async def download(self, workspace: str | None, path: str) -> bytes | None:
        response = await self._request("GET", _file_route(workspace, path), 400, 404)
        return response.content if "content-disposition" in response.headers else None

    async def files(self, workspace: str | None) -> dict[str, int]:
        """With their sizes; of very many, those nearest the top."""
        found, folders = dict[str, int](), [""]
        for number, folder in enumerate(folders):
            if number >= MOST_FOLDERS or len(found) >= MOST_FILES:
                break
            response = await self._request("GET", _file_route(workspace, folder), 400, 404)
            for each in response.json() if response.is_success else ():
                if each["type"] == "file" and each["name"].isprintable():
                    found[folder + each["name"]] = each["size"]
                elif each["type"] == "folder" and each["name"].isprintable() and each["name"] not in _NOT_LISTED:
                    folders.append(f"{folder}{each['name']}/")
        return dict(list(found.items())[:MOST_FILES])

    async def remove_workspace(self, workspace: str | None) -> None:
        await self._request("DELETE", f"workspaces/{workspace}", 404)

    async def _json(self, method: str, route: str, **options: Any) -> Any:
        return (await self._request(method, route, **options)).json()

    async def _request(self, method: str, route: str, *expected: int, **options: Any) -> httpx2.Response:
        try:
            response = await self._client.request(method, f"api/v1/{route}", **options)
        except httpx2.HTTPError as error:
            raise Outage(
                f"The gateway at {self._client.base_url} does not answer ({str(error) or 'it hung up'})."
            ) from None
        if response.is_success or response.status_code in expected:
            return response
        reason = f"HTTP {response.status_code}"
        with contextlib.suppress(ValueError, LookupError, TypeError):
            reason = str((said := response.json()).get("detail") or said["error"]["message"])
        raise Failure(reason)


def text_of(result: JsonObject) -> str:
    return readable(result, "; not shown") or "Done."


def _file_route(workspace: str | None, path: str) -> str:
    # The dots too, or the client would resolve "..", and reach another route.
    return f"workspaces/{workspace}/files/{quote(path).replace('.', '%2E')}"


def _encoded(value: object) -> bytes:
    """A lone surrogate, which a model may well make, becomes a question mark."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")

"""The routes for workspaces and their files."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from pathlib import PurePosixPath
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from starlette.requests import ClientDisconnect

from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.workspaces import transfers
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.actors import Actor
from toolscore.store.audit import AuditLog
from toolscore.store.checkpoints import Cause
from toolscore.web.auth.access import AgentDependency
from toolscore.web.auth.actors import actor_among, note_unless_own
from toolscore.web.downloads import DownloadResponse
from toolscore.web.forwarding import require_workspace_here
from toolscore.web.lists import Page
from toolscore.web.routes.file_paths import FilePath

# What an agent wrote must never run as a page of the gateway's.
INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox; default-src 'none'"}


def workspace_routes(
    workspaces: Workspaces, checkpoints: Checkpoints, audit: AuditLog, agent_of_request: AgentDependency
) -> APIRouter:
    async def owner_of(name: str, agent: Annotated[str, Depends(agent_of_request)], request: Request) -> str:
        owner = Identity(agent, name).checked().owner
        await require_workspace_here(request, owner)
        return owner

    routes, an_actor = APIRouter(prefix="/workspaces"), Depends(actor_among(agent_of_request))
    an_owner, a_stack = Depends(owner_of), Depends(response_exit_stack)

    @routes.get("")
    async def list_workspaces(agent: Annotated[str, Depends(agent_of_request)], page: Page) -> list[JsonObject]:
        return page.of(await transfers.list_workspaces(workspaces, agent))

    @routes.get("/{name}")
    async def describe_workspace(owner: Annotated[str, an_owner]) -> JsonObject:
        return await transfers.describe(workspaces, owner)

    @routes.put("/{name}", status_code=201)
    @routes.post("/{name}", status_code=201, include_in_schema=False)
    async def create_workspace(
        owner: Annotated[str, an_owner], by: Annotated[Actor, an_actor], request: Request
    ) -> JsonObject:
        """The body, if there is one, is a zip or tar archive of its files."""
        has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        skipped = await transfers.create(workspaces, owner, request_body(request) if has_body else None)
        await note_unless_own(audit, by, "workspace.create", owner)
        notes = await checkpoints.take_soon(owner) if has_body else []
        return {**await transfers.describe(workspaces, owner), "skipped": skipped, "notes": notes}

    @routes.delete("/{name}", status_code=204)
    async def remove_workspace(owner: Annotated[str, an_owner], by: Annotated[Actor, an_actor]) -> None:
        await workspaces.remove(await transfers.require(workspaces, owner))
        await audit.note(by, "workspace.remove", owner)

    @routes.get("/{name}/export")
    async def export_workspace(
        name: str,
        owner: Annotated[str, an_owner],
        by: Annotated[Actor, an_actor],
        stack: Annotated[AsyncExitStack, a_stack],
        format: Literal["tar.gz", "zip"] = "tar.gz",
    ) -> Response:
        download = await send_download(workspaces, stack, owner, f"{name}.{format}", do="pack", format=format)
        await note_unless_own(audit, by, "workspace.export", owner)
        return download

    @routes.get("/{name}/files", include_in_schema=False)
    async def list_files(owner: Annotated[str, an_owner], stack: Annotated[AsyncExitStack, a_stack]) -> Response:
        return await get_file(owner, stack, "")

    @routes.get("/{name}/files/{path:file_path}")
    async def get_file(
        owner: Annotated[str, an_owner], stack: Annotated[AsyncExitStack, a_stack], path: FilePath
    ) -> Response:
        """A file's bytes, or a folder's entries."""
        return await send_download(workspaces, stack, owner, PurePosixPath(path).name, do="get", path=path)

    @routes.put("/{name}/files/{path:file_path}")
    async def put_file(
        owner: Annotated[str, an_owner], by: Annotated[Actor, an_actor], path: FilePath, request: Request
    ) -> Response:
        async with checkpoints.around(owner, Cause("transfer")) as change:
            outcome = await transfers.upload(workspaces, owner, path, request_body(request))
        await note_unless_own(audit, by, "workspace.write", owner, path=path)
        notes = {"notes": change.notes} if change.notes else {}
        body = json.dumps({"path": path, "size": outcome.get("size"), **notes})  # ASCII: a path may have surrogates
        return Response(body, 201 if outcome.get("created") else 200, media_type="application/json")

    @routes.delete("/{name}/files/{path:file_path}", status_code=204)
    async def delete_file(owner: Annotated[str, an_owner], by: Annotated[Actor, an_actor], path: FilePath) -> None:
        async with checkpoints.around(await transfers.require(workspaces, owner), Cause("transfer")):
            await transfers.delete(workspaces, owner, path)
        await note_unless_own(audit, by, "workspace.delete", owner, path=path)

    return routes


def admin_workspace_routes(workspaces: Workspaces) -> APIRouter:
    routes = APIRouter()

    @routes.get("/workspaces")
    async def list_all_workspaces(page: Page) -> list[JsonObject]:
        return page.of(await transfers.list_workspaces(workspaces))

    return routes


async def response_exit_stack() -> AsyncIterator[AsyncExitStack]:
    """A dependency whose stack is closed only after the whole response has been sent."""
    async with AsyncExitStack() as stack:
        yield stack


async def send_download(
    workspaces: Workspaces, stack: AsyncExitStack, owner: str, filename: str, **request: str
) -> Response:
    download = await stack.enter_async_context(transfers.download(workspaces, owner, **request))
    if download.size is None:
        return DownloadResponse(download, headers=INERT, media_type="application/json")
    headers = {
        "Content-Length": str(download.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, errors='replace')}",
    }
    return DownloadResponse(download, headers={**headers, **INERT}, media_type="application/octet-stream")


async def request_body(request: Request) -> AsyncIterator[bytes]:
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        raise transfers.InvalidTransfer("The body is the file itself, not a form. With curl: -T FILE.")
    try:
        async for data in request.stream():
            yield data
    except ClientDisconnect:
        raise transfers.InvalidTransfer("The upload was cut short, and nothing was kept.") from None

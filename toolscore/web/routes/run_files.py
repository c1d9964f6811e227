"""The routes that read the files of a recorded run, and that put files from an export into a workspace."""

import asyncio
import stat
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response

from toolscore.common.text import file_size
from toolscore.common.threads import in_thread
from toolscore.gateway.identity import Identity
from toolscore.protocol.messages import JsonObject
from toolscore.records.export.files import RunFiles
from toolscore.records.export.jsonl import find_runs
from toolscore.sandbox.checkpoints.changes import all_entries
from toolscore.sandbox.checkpoints.imports import ObjectWriter, TreeChange
from toolscore.sandbox.checkpoints.service import Checkpoints
from toolscore.sandbox.trees import MAX_OBJECT_BYTES
from toolscore.sandbox.workspaces.transfers import InvalidTransfer, NotFound
from toolscore.store.checkpoints import temporary_store
from toolscore.store.history import CallHistory
from toolscore.web.auth.access import AgentDependency
from toolscore.web.bodies import as_json
from toolscore.web.forwarding import require_workspace_here
from toolscore.web.routes.records import Flush
from toolscore.web.routes.workspaces import INERT, request_body

MAX_FILE_BYTES = 16 * 2**20


class _Object(msgspec.Struct, tag="object"):
    data: bytes


class _Change(msgspec.Struct, tag="change"):
    new: str
    old: str | None = None


def run_file_routes(
    history: CallHistory, run_files: RunFiles, checkpoints: Checkpoints, flush: Flush, calling_agent: AgentDependency
) -> APIRouter:
    routes, an_agent = APIRouter(), Depends(calling_agent)

    @routes.get("/runs/{label}/files")
    async def read_starting_files(
        agent: Annotated[str, an_agent],
        label: str,
        request: Request,
        workspace: str | None = None,
        path: str | None = None,
    ) -> Response:
        """The size of each file that the run started with, or the bytes of the one at `path`."""
        await flush()
        run = (await asyncio.to_thread(find_runs, history, label, agent))[-1]
        by_workspace = await asyncio.to_thread(run_files.calls_by_workspace, run)
        if not (calls := by_workspace.get(workspace or next(iter(by_workspace), ""))):
            raise NotFound("The run has no call in that workspace.")
        await require_workspace_here(request, Identity(agent, calls[0].workspace).owner)
        async with run_files.open(calls) as (store, files):
            if store is None or run.trimmed or calls[0].id not in files.before:
                raise NotFound("There is no checkpoint from the start of this run, or its workspace has been removed.")
            entries = await in_thread(all_entries, store, files.before[calls[0].id].root)
            kept = {name: each for name, each in entries.items() if stat.S_ISREG(each.mode) and not each.is_left_out}
            if path is None:
                return as_json({name: each.size for name, each in kept.items() if name.isprintable()})
            if path not in kept or kept[path].size > MAX_FILE_BYTES:
                raise NotFound(f"The run did not start with such a file of up to {file_size(MAX_FILE_BYTES)}.")
            digests = kept[path].chunks[: MAX_FILE_BYTES // 2**20]
            chunks = await in_thread(store.read_objects, digests)
        return Response(b"".join(map(chunks.__getitem__, digests)), 200, INERT, "application/octet-stream")

    @routes.post("/workspaces/{name}/import")
    async def import_files(agent: Annotated[str, an_agent], name: str, request: Request) -> JsonObject:
        """The body has an export's `object` lines, and lines of `{"type": "change", "old"?, "new"}` with two roots."""
        owner = Identity(agent, name).checked().owner
        await require_workspace_here(request, owner)
        changes = []
        with temporary_store() as store:
            objects = ObjectWriter(store)
            async for line in _lines(request, checkpoints.settings.max_bytes):
                if isinstance(line, _Object):
                    await in_thread(objects.add, line.data)
                else:
                    changes.append(TreeChange(line.old, line.new))
            await in_thread(objects.flush)
            return {"notes": await checkpoints.import_files(owner, store, changes)}

    return routes


async def _lines(request: Request, max_bytes: int) -> AsyncIterator[_Object | _Change]:
    def decode(line: bytes | bytearray) -> _Object | _Change:
        try:
            decoded: _Object | _Change = msgspec.json.decode(line, type=_Object | _Change)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise InvalidTransfer(f"Each line must be an object or a change ({error}). Nothing was imported.") from None
        return decoded

    unfinished, size = bytearray(), 0
    async for data in request_body(request):
        size += len(data)
        if size > max_bytes or len(unfinished) > MAX_OBJECT_BYTES:
            raise HTTPException(413, "The files do not fit in sandbox.checkpoints.maxSizeMb. Nothing was imported.")
        unfinished += data
        if b"\n" in data:
            *lines, unfinished = unfinished.split(b"\n")
            for line in filter(bytearray.strip, lines):
                yield decode(line)
    if unfinished.strip():
        yield decode(unfinished)

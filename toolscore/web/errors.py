"""The HTTP answer to each kind of failure."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from toolscore.client.errors import USAGE_ERROR_HEADER
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import printable
from toolscore.episodes.errors import EpisodeFinishing, TooManyWaiting, UnknownEpisode
from toolscore.protocol.server.http import HttpError
from toolscore.records.export.formats import NoPayloads
from toolscore.records.export.jsonl import RunTrimmed, UnknownRun
from toolscore.records.run_metadata import MetadataTooLarge
from toolscore.sandbox.disk.cap import DiskFull
from toolscore.sandbox.storage.base import WorkspaceInUse
from toolscore.sandbox.workspaces.manager import WorkspaceLimitReached
from toolscore.sandbox.workspaces.transfers import InvalidTransfer, NotFound
from toolscore.store.additions import NameTaken, UnknownAddition
from toolscore.store.admins import AdminExists, UnknownAdmin
from toolscore.store.agents import AgentExists, UnknownAgent
from toolscore.store.approvals import AlreadyDecided, UnknownRequest
from toolscore.store.secrets import UnknownSecret
from toolscore.store.tasks import StepTaken, UnknownTask
from toolscore.tasks.toolbox import StepConflict
from toolscore.web.forwarding import ForwardToReplica, handle_forward

_STATUSES = {
    400: (InvalidTransfer, UsageError),
    404: (
        UnknownTask,
        UnknownEpisode,
        UnknownAgent,
        UnknownAdmin,
        UnknownRun,
        UnknownRequest,
        UnknownAddition,
        UnknownSecret,
        NotFound,
    ),
    409: (
        StepTaken,
        EpisodeFinishing,
        StepConflict,
        WorkspaceInUse,
        NoPayloads,
        RunTrimmed,
        AgentExists,
        AdminExists,
        AlreadyDecided,
        NameTaken,
    ),
    413: (MetadataTooLarge,),
    429: (WorkspaceLimitReached, TooManyWaiting),
    507: (DiskFull,),
}


def _problem(request: Request, reason: str, status: int, headers: Mapping[str, str] | None = None) -> Response:
    also = {"message": reason} if "/ap/v1/" in request.scope["path"] else {}  # the Agent Protocol's name for it
    return JSONResponse({"detail": reason, **also}, status, headers)


async def _answer_http(request: Request, error: HTTPException) -> Response:
    return _problem(request, error.detail, error.status_code, error.headers)


async def _answer_failure(request: Request, error: Failure) -> Response:
    status = next((status for status, kinds in _STATUSES.items() if isinstance(error, kinds)), 503)
    headers = {USAGE_ERROR_HEADER: "true"} if isinstance(error, UsageError) else None
    return _problem(request, printable(str(error)), status, headers)


async def _answer_http_error(request: Request, error: HttpError) -> Response:
    headers = {name.decode(): value.decode("latin-1") for name, value in error.headers}
    return _problem(request, error.error.message, error.status, headers)


async def _answer_invalid(request: Request, error: RequestValidationError) -> Response:
    """Without the input, which FastAPI would quote and may not be able to encode."""
    problems = [
        {"loc": list(map(str, each["loc"])), "msg": each["msg"], "type": each["type"]} for each in error.errors()
    ]
    return JSONResponse({"detail": problems}, 422)


EXCEPTION_HANDLERS: dict[Any, Any] = {
    HTTPException: _answer_http,
    Failure: _answer_failure,
    HttpError: _answer_http_error,
    RequestValidationError: _answer_invalid,
    ForwardToReplica: handle_forward,
}

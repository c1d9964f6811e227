"""The HTTP answer to each kind of failure."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from toolscore.kit.errors import Failure, UsageError
from toolscore.kit.text import printable
from toolscore.protocol.serving.http import Refusal
from toolscore.records.exporting import UnknownRun
from toolscore.records.formats import NoPayloads
from toolscore.sandbox.register import InUse
from toolscore.sandbox.transfers import NotFound, Unacceptable
from toolscore.sandbox.workspaces import Crowded
from toolscore.store.additions import NameTaken, UnknownAddition
from toolscore.store.agents import AgentExists, UnknownAgent
from toolscore.store.approvals import AlreadyDecided, UnknownRequest
from toolscore.store.tasks import StepTaken, UnknownTask
from toolscore.tasks.toolbox import Overtaken
from toolscore.web.onward import Elsewhere, answer_elsewhere

_STATUSES = {
    400: (Unacceptable, UsageError),
    404: (UnknownTask, UnknownAgent, UnknownRun, UnknownRequest, UnknownAddition, NotFound),
    409: (StepTaken, Overtaken, InUse, NoPayloads, AgentExists, AlreadyDecided, NameTaken),
    429: (Crowded,),
}


def _problem(request: Request, reason: str, status: int, headers: Mapping[str, str] | None = None) -> Response:
    also = {"message": reason} if "/ap/v1/" in request.scope["path"] else {}  # the Agent Protocol's name for it
    return JSONResponse({"detail": reason, **also}, status, headers)


async def _answer_http(request: Request, error: HTTPException) -> Response:
    return _problem(request, error.detail, error.status_code, error.headers)


async def _answer_failure(request: Request, error: Failure) -> Response:
    status = next((status for status, kinds in _STATUSES.items() if isinstance(error, kinds)), 503)
    return _problem(request, printable(str(error)), status)


async def _answer_refusal(request: Request, refusal: Refusal) -> Response:
    headers = {name.decode(): value.decode("latin-1") for name, value in refusal.headers}
    return _problem(request, refusal.error.message, refusal.status, headers)


async def _answer_invalid(request: Request, error: RequestValidationError) -> Response:
    """Without the input, which FastAPI would quote and may not be able to encode."""
    problems = [
        {"loc": list(map(str, each["loc"])), "msg": each["msg"], "type": each["type"]} for each in error.errors()
    ]
    return JSONResponse({"detail": problems}, 422)


HANDLERS: dict[Any, Any] = {
    HTTPException: _answer_http,
    Failure: _answer_failure,
    Refusal: _answer_refusal,
    RequestValidationError: _answer_invalid,
    Elsewhere: answer_elsewhere,
}

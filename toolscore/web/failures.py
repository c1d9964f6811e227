"""The HTTP status of each kind of failure."""

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from toolscore.kit.text import printable
from toolscore.records.exporting import UnknownRun
from toolscore.records.formats import NoPayloads
from toolscore.sandbox.transfers import NotFound, Unacceptable
from toolscore.sandbox.workspaces import Crowded, InUse
from toolscore.store.agents import UnknownAgent

_STATUSES = {Unacceptable: 400, UnknownAgent | UnknownRun | NotFound: 404, InUse | NoPayloads: 409, Crowded: 429}


async def answer_failure(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"detail": printable(str(error))}, status)

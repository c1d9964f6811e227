"""FastAPI, set up as the gateway uses it."""

from typing import Any

from fastapi import FastAPI

from toolscore.common.version import __version__
from toolscore.web.errors import EXCEPTION_HANDLERS

# FastAPI's own telemetry would send URLs, a login link among them, and the text of exceptions.
_NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "operation_spans", "auto_configure"), False)


def new_api() -> FastAPI:
    """An application with no routes yet, which answers each kind of failure with its HTTP status."""
    api = FastAPI(
        title="ToolScore",
        version=__version__,
        openapi_url=None,
        exception_handlers=EXCEPTION_HANDLERS,
        telemetry=_NO_TELEMETRY,
    )
    api.state.request_budget = None
    return api

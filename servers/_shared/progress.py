"""Waiting for work that may outlast a call, and reporting progress meanwhile."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from toolscore import Context

REPORT_SECONDS = 1.0
MAX_WAIT_SECONDS = 1800.0

Seconds = Annotated[float, Meta(ge=0)]


async def wait_with_progress(
    work: asyncio.Future[Any], seconds: float, ctx: Context, latest: Callable[[], str]
) -> bool:
    """Wait up to `seconds`, and return whether the work has ended. `latest` gives each report's message."""
    began = time.monotonic()
    seconds = min(seconds, MAX_WAIT_SECONDS)
    while not work.done() and (left := began + seconds - time.monotonic()) > 0:
        await asyncio.wait([work], timeout=min(left, REPORT_SECONDS))
        if not work.done() and left > REPORT_SECONDS:
            ctx.progress(round(time.monotonic() - began, 1), message=latest() or None)
    return work.done()

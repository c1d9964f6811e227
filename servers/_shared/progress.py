"""Waiting for work that may outlast a call, without threads: at the process cap there may be none to have."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from toolscore import Context

REPORT_SECONDS = 1.0
MAX_WAIT_SECONDS = 1800.0

Seconds = Annotated[float, Field(ge=0)]


async def wait_with_progress(
    work: asyncio.Future[Any], seconds: float, ctx: Context, latest: Callable[[], str]
) -> bool:
    """Whether the work has ended."""
    began, seconds = time.monotonic(), min(seconds, MAX_WAIT_SECONDS)
    while not work.done() and (left := began + seconds - time.monotonic()) > 0:
        await asyncio.wait([work], timeout=min(left, REPORT_SECONDS))
        if not work.done() and left > REPORT_SECONDS:
            ctx.progress(round(time.monotonic() - began, 1), message=latest() or None)
    return work.done()


def wait_for_exit(process: subprocess.Popen[Any]) -> asyncio.Future[int]:
    loop = asyncio.get_running_loop()
    try:
        descriptor = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # not Linux, or it has already been waited for
        return loop.run_in_executor(None, process.wait)
    exited: asyncio.Future[int] = loop.create_future()

    def collect() -> None:
        loop.remove_reader(descriptor)
        os.close(descriptor)
        exited.set_result(process.wait())

    loop.add_reader(descriptor, collect)
    return exited


def signal_group(process: subprocess.Popen[Any], number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, number)


def describe_status(status: int) -> str:
    with contextlib.suppress(ValueError):
        if status < 0:
            return f"exit status {128 - status}, killed by {signal.Signals(-status).name}"
    return f"exit status {status}"

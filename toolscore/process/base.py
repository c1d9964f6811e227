"""The interface of a running process, whether it is on the host, in a container or in a sandbox."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

Sink: TypeAlias = Callable[[bytes], None]  # receives a process's output as it arrives


@dataclass(frozen=True)
class Program:
    """A command, with the folder and the environment to run it in."""

    command: Sequence[str]
    cwd: Path | str
    environment: Mapping[str, str]


class Process(Protocol):
    """A running process that the gateway talks to over its standard streams."""

    pid: int | None  # None unless it is a child of this process
    exited: asyncio.Future[int]
    stdout_closed: asyncio.Future[None]
    writable: asyncio.Event  # cleared while too much input is waiting to be read
    cause: str | None  # why it ended, where the exit status would not say

    def write(self, data: bytes) -> bool:
        """Queue input. Returns False if the process can no longer receive any."""

    async def wait(self) -> int:
        """Wait for the exit status. Cancelling this does not affect the process."""

    async def stop(self) -> None:
        """Close its input, and end it by force if it does not exit soon."""


def describe_exit(status: int) -> str:
    if status < 0:
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name} (exit status {status})"
    return f"exited with status {status}"

"""A process, wherever it runs."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

Sink: TypeAlias = Callable[[bytes], None]


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    cwd: Path | str
    environment: Mapping[str, str]


class Process(Protocol):
    pid: int | None  # on this machine
    exited: asyncio.Future[int]
    stdout_closed: asyncio.Future[None]  # its stdout has closed
    writable: asyncio.Event
    cause: str | None  # why it ended, where the exit status would not say

    def write(self, data: bytes) -> bool: ...

    async def wait(self) -> int: ...

    async def stop(self) -> None: ...


def describe_exit(status: int) -> str:
    if status < 0:
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name} (exit status {status})"
    return f"exited with status {status}"

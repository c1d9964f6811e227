"""The threads for work on workspaces' files and checkpoints. It can take long, so it avoids the pool that calls use."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_POOL = ThreadPoolExecutor(64, thread_name_prefix="storage")


async def in_thread(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    return await asyncio.wrap_future(_POOL.submit(function, *arguments, **options))

"""Running asynchronous code from a command."""

import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        import asyncio

        return asyncio.run(coroutine)
    import uvloop

    return uvloop.run(coroutine)


def in_event_loop(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Turn an `async def` into a plain function that runs it in a new event loop.

    Read from the terminal before calling it: inside an event loop, Ctrl-C does not interrupt a blocking read.
    """

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(function(*args, **kwargs))

    return wrapper

"""`@tool`. It only marks the function: types are read when it is served, once every name exists."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__toolscore__"


@dataclass(frozen=True)
class ToolMark:
    """The arguments of `@tool`, which the decorator attaches to the function."""

    name: str | None
    description: str | None
    hints: dict[str, bool]
    timeout: float | None
    local_names: dict[str, Any]  # postponed annotations may name types local to the defining function
    schema: dict[str, Any] | None = None  # for a function that stands in for another framework's tool
    origin: object = None  # that tool


@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = ...,
    description: str | None = ...,
    read_only: bool | None = ...,
    idempotent: bool | None = ...,
    destructive: bool | None = ...,
    timeout: float | None = ...,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    read_only: bool | None = ...,
    idempotent: bool | None = ...,
    destructive: bool | None = ...,
    timeout: float | None = ...,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool | None = None,
    idempotent: bool | None = None,
    destructive: bool | None = None,
    timeout: float | None = None,
) -> F | Callable[[F], F]:
    """Offer a function or method to agents. It stays callable as it was.

    Args:
        name: What agents call it; by default the function's name.
        description: What agents read about it; by default the docstring.
        read_only: It changes nothing.
        idempotent: Calling it again with the same arguments has no further effect.
        destructive: It may delete or overwrite.
        timeout: Seconds that one call may take.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    hints = {"readOnlyHint": read_only, "idempotentHint": idempotent, "destructiveHint": destructive}
    frame = sys._getframe(1)
    mark = ToolMark(
        name,
        description,
        {hint: bool(value) for hint, value in hints.items() if value is not None},
        timeout,
        {} if frame.f_locals is frame.f_globals else dict(frame.f_locals),
    )
    if function is None:
        return lambda function: marked(function, mark)
    return marked(function, mark)


def marked(function: F, mark: ToolMark) -> F:
    inner = function.__func__ if isinstance(function, staticmethod | classmethod) else function
    if isinstance(inner, str):
        raise TypeError(f"To name a tool, write @tool(name={inner!r}).")
    if isinstance(inner, type) or not callable(inner):
        raise TypeError(f"@tool goes on a function or a method, not on {inner!r}.")
    if inspect.ismethod(inner) or inspect.isbuiltin(inner):  # these take no attributes
        inner = function = cast(F, functools.update_wrapper(functools.partial(inner), inner))
    setattr(inner, _MARK, mark)
    return function


def mark_of(value: object) -> ToolMark | None:
    # Looked up statically: a lazy proxy in the user's module must not be woken by the search.
    inner = value.__func__ if type(value) in (staticmethod, classmethod, MethodType) else value  # type: ignore[attr-defined]
    mark = inspect.getattr_static(inner, _MARK, None)
    return mark if isinstance(mark, ToolMark) else None


def marked_methods(cls: type) -> dict[str, Any]:
    if cls.__module__ == "builtins":
        return {}
    members = {name: value for base in reversed(cls.__mro__[:-1]) for name, value in vars(base).items()}
    return {name: value for name, value in members.items() if mark_of(value)}

"""One of everything that `@tool` takes."""

from __future__ import annotations

import asyncio
import datetime
import enum
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field

from toolscore import Context, Image, ToolError, serve, tool

print("this goes to the log, not to the client")
PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


@tool
def convert(amount: float, currency: str = "EUR") -> float:
    """Convert US dollars to another currency.

    Args:
        amount: Dollars to convert.
        currency: ISO 4217 code.
    """
    return amount * {"EUR": 0.5}[currency]


@tool
def numpy_style(count: int) -> list[int]:
    """Count up.

    Parameters
    ----------
    count : int
        How far.
    """
    return list(range(count))


@tool(name="sphinx", read_only=True, idempotent=True, destructive=False)
async def sphinx_style(word: str) -> str:
    """Shout.

    :param word: What to shout.
    """
    await asyncio.sleep(0)
    return word.upper()


@tool(description="Take one of everything.")
def everything(
    order: Order,
    point: Point,
    movie: Movie,
    colour: Colour,
    mode: Literal["fast", "slow"],
    level: Annotated[int, Field(ge=1, le=5, description="How hard.")],
    either: int | list[str],
    day: datetime.date,
    note: Annotated[str | None, "A remark."] = None,
    only: Literal["one"] = "one",
    pair: tuple[int, int] = (0, 0),
    place: Path = Path(),
    anything: Any = None,
) -> dict[str, str]:
    return {name: type(value).__name__ for name, value in locals().items()}


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: int
    y: int = 0


class Movie(TypedDict):
    title: str
    year: NotRequired[int]


class Order(BaseModel):
    item: str = Field(description="What is ordered.")
    at: Point | None = None


class Tree(BaseModel):
    children: list[Tree] = []


@tool
def depth(tree: Tree) -> int:
    return 1 + max(map(depth, tree.children), default=0)


@tool
def awkward_names(
    schema: str, /, _private: int, *, model_config: bool = False, title: str = Field("t"), **rest
) -> list:
    return [schema, _private, model_config, title, rest]


@tool
def mirror(point: Point) -> Point:
    return Point(point.y, point.x)


@tool
def picture(captioned: bool = False) -> Image | list[str | Image]:
    return ["a caption", Image(PNG)] if captioned else Image(PNG)


@tool
def nothing() -> None:
    pass


@tool
def liar() -> int:
    return "seven"


@tool
def fail(how: str):
    if how == "politely":
        raise ToolError("There is no such city. Try its English name.")
    if how == "exit":
        sys.exit(1)
    if how == "crash":
        os._exit(9)
    raise KeyError(how)


@tool
def noisy() -> str:
    print('{"jsonrpc": "2.0", "id": 1, "result": {}}')
    subprocess.run(["echo", "from a child"], check=True)
    return f"read {sys.stdin.read()!r}"


@tool
def wait_for(path: str) -> int:
    Path(f"{path}.waiting").touch()
    while not Path(path).exists():
        time.sleep(0.01)
    return os.getpid()


@tool(timeout=0.2)
def spin() -> None:
    while True:
        time.sleep(0.01)


@tool
def about(ctx: Context) -> dict:
    names = {"agent": ctx.agent, "workspace": ctx.workspace, "run": ctx.run, "options": ctx.options}
    return {**names, "pid": os.getpid(), "env": dict(os.environ)}


@tool
def interview(ctx: Context) -> str:
    ctx.progress(1, 2, "halfway")
    ctx.log("asking", "warning")
    return ctx.ask("Tea or coffee?", choices=["tea", "coffee"])


@tool
async def interview_async(ctx: Context) -> str:
    await ctx.progress(1, 2, "halfway")
    ctx.log("asking", "warning")
    return await ctx.ask("Tea or coffee?", choices=["tea", "coffee"])


class Counter:
    def __init__(self, start: int) -> None:
        self.count = start

    @tool
    def bump(self, by: int = 1) -> int:
        self.count += by
        return self.count

    @tool
    async def peek(self) -> int:
        return self.count

    @tool
    @staticmethod
    def zero() -> int:
        return 0


counter = Counter(100)

if __name__ == "__main__":
    serve(convert, counter, interview, spin)

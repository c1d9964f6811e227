"""The arguments by which the tools select memories."""

from typing import Any, NamedTuple


class MemoryFilter(NamedTuple):
    """Which memories a tool call is about. An empty field matches every memory."""

    collection: str
    where: dict[str, Any]
    contains: str = ""

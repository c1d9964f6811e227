"""The tools that could stand in for one that failed."""

import asyncio
from weakref import WeakKeyDictionary

from toolscore.registry.likeness import likeness
from toolscore.registry.shelf import Table, Tool

MOST = 10


class Alternatives:
    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Table, dict[Tool, asyncio.Future[list[str]]]] = WeakKeyDictionary()

    async def like(self, tool: Tool, table: Table) -> list[str]:
        """Their names in `table`, the most alike first."""
        if tool not in (known := self._known.setdefault(table, {})):
            known[tool] = asyncio.ensure_future(asyncio.to_thread(_like, tool, table))
        return await asyncio.shield(known[tool])


def _like(tool: Tool, table: Table) -> list[str]:
    others = {name: each for name, each in table.items() if each is not tool and not each.withheld}
    alike = {name: degree for name, each in others.items() if (degree := likeness(tool, each))}
    return sorted(alike, key=lambda name: -alike[name])[:MOST]

"""The tools that could stand in for one that failed."""

import asyncio
from collections.abc import Mapping

from toolscore.registry.likeness import likeness
from toolscore.registry.shelf import Tool

MOST = 10
_ANSWERS_KEPT = 1000


class Alternatives:
    def __init__(self) -> None:
        # By a table's identity, which is safe while it is held here.
        self._known: dict[tuple[Tool, int], tuple[Mapping[str, Tool], asyncio.Future[list[str]]]] = {}

    async def like(self, tool: Tool, table: Mapping[str, Tool]) -> list[str]:
        """Their names in `table`, the most alike first."""
        if (key := (tool, id(table))) not in self._known:
            if len(self._known) >= _ANSWERS_KEPT:
                self._known.clear()
            self._known[key] = table, asyncio.ensure_future(asyncio.to_thread(_like, tool, table))
        return await asyncio.shield(self._known[key][1])


def _like(tool: Tool, table: Mapping[str, Tool]) -> list[str]:
    others = {name: each for name, each in table.items() if each is not tool and not each.withheld}
    alike = {name: degree for name, each in others.items() if (degree := likeness(tool, each))}
    return sorted(alike, key=lambda name: -alike[name])[:MOST]

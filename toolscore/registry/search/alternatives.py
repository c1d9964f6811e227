"""The tools that could stand in for one that failed."""

import asyncio
from weakref import WeakKeyDictionary

from toolscore.common.threads import in_turn
from toolscore.registry.search.similarity import similarity
from toolscore.registry.tool import Tool, ToolMap

MAX_ALTERNATIVES = 10


class Alternatives:
    """Finds the tools that are most similar to a given one, and caches the answer until the tools change."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[ToolMap, dict[Tool, asyncio.Future[list[str]]]] = WeakKeyDictionary()

    async def similar_to(self, tool: Tool, tools: ToolMap, agent: str) -> list[str]:
        """Their names in `tools`, the most alike first."""
        known = self._known.setdefault(tools, {})
        if tool not in known:
            known[tool] = asyncio.ensure_future(in_turn(agent, _most_similar, tool, tools))
        return await asyncio.shield(known[tool])


def _most_similar(tool: Tool, tools: ToolMap) -> list[str]:
    others = {name: each for name, each in tools.items() if each is not tool and each.is_shown_to_model}
    alike = {name: degree for name, each in others.items() if (degree := similarity(tool, each))}
    return sorted(alike, key=lambda name: -alike[name])[:MAX_ALTERNATIVES]

"""Finding the tools for a task, among those that a caller can see."""

from toolscore.gateway.view import View
from toolscore.protocol.messages import JsonObject
from toolscore.registry.ordering import ordered

USUAL_LIMIT, MOST_RESULTS = 5, 50
RIVALS = 20  # how far below the last place a tool may still be lifted from


async def search_tools(
    view: View, query: str, limit: int, *, use_scores: bool = True, patient: bool = False
) -> JsonObject:
    """`{"tools": [...]}`, best first, with a `note` if meaning could not be used."""
    hub = view.hub
    finder = await hub.finder()
    await hub.fleet.settle(hub.fleet.servers.values(), patient=patient)
    hits, caveat = await finder.search(query[:2000], limit + RIVALS, view.table, patient=patient)
    if use_scores and hub.uses_scores:
        await hub.recorder.scores.refresh()
        scores = hub.recorder.scores.of([hit.tool for hit in hits], view.principal)
        hits = ordered([hit._replace(score=score) for hit, score in zip(hits, scores, strict=True)], query, limit)
    tools = [
        {
            "name": hit.tool.name,
            "server": hit.tool.server.label,
            "description": hit.tool.definition.get("description", ""),
            "inputSchema": hit.tool.definition["inputSchema"],
            "score": hit.score,
        }
        for hit in hits[:limit]
    ]
    return {"tools": tools, **({"note": caveat} if caveat else {})}

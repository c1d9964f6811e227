"""Every tool's score with its reasons, as `toolscore scores` and the management route report it."""

from toolscore.gateway.hub import Hub
from toolscore.protocol.messages import JsonObject


async def explain_scores(hub: Hub, agent: str | None, *, patient: bool = False) -> list[JsonObject]:
    await hub.fleet.settle(hub.fleet.servers.values(), patient=patient)
    await hub.recorder.flush()
    await hub.recorder.scores.refresh()
    return hub.recorder.scores.explained([tool for tool in hub.catalog.everything.values() if not tool.withheld], agent)

"""Finding out, after a timeout, whether only that call hangs or the whole process does."""

import asyncio

from toolscore.protocol import meta_keys
from toolscore.protocol.client.client import Client
from toolscore.protocol.messages import Result, field

HEALTH_SECONDS = 5.0


async def is_stuck(client: Client) -> bool:
    answer = await client.ping(HEALTH_SECONDS)
    if answer is not None and _has_stuck_threads(answer):
        await asyncio.sleep(HEALTH_SECONDS)
        answer = await client.ping(HEALTH_SECONDS)
    return answer is None or _has_stuck_threads(answer)


def _has_stuck_threads(description: Result) -> bool:
    meta = field(description, "_meta")
    report = meta.get(meta_keys.HOST) if isinstance(meta, dict) else None
    return isinstance(report, dict) and bool(report.get("stuck"))

"""The admin routes that report on the gateway as a whole: its manifest, its scores and its replicas."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastapi import APIRouter

from toolscore import __version__
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.status import StatusReport
from toolscore.protocol.messages import JsonObject

if TYPE_CHECKING:
    from toolscore.replication.router import ReplicaRouter


def status_routes(
    status: StatusReport, keys: KeyChecker, router: "ReplicaRouter | None", stdio_command: Sequence[str]
) -> APIRouter:
    routes = APIRouter()

    @routes.get("/manifest")
    async def read_manifest_state() -> JsonObject:
        """The gateway's version, and what is wrong with its manifest."""
        warnings = await asyncio.to_thread(status.manifest_warnings)
        return {
            "version": __version__,
            "stdio": list(stdio_command),
            "jwt": keys.jwt is not None,
            "rejectedEdit": [str(problem) for problem in status.rejected_edit],
            "warnings": warnings,
        }

    @routes.get("/scores")
    async def list_scores(agent: str | None = None) -> list[JsonObject]:
        return await status.scores(agent and await keys.agent_named(agent))

    @routes.get("/replicas")
    async def list_replicas() -> list[JsonObject]:
        """The replicas that this one knows, starting with itself. On SQLite there are none."""
        return router.members.describe() if router else []

    return routes

"""The admin routes that report on the gateway as a whole: its manifest, servers, records, scores and replicas."""

from typing import TYPE_CHECKING

from fastapi import APIRouter, Response

from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.status import StatusReport
from toolscore.protocol.messages import JsonObject
from toolscore.web.bodies import as_json_list
from toolscore.web.status_reports import StatusReports

if TYPE_CHECKING:
    from toolscore.replication.router import ReplicaRouter


def status_routes(
    status: StatusReport, reports: StatusReports, keys: KeyChecker, router: "ReplicaRouter | None"
) -> APIRouter:
    routes = APIRouter()

    @routes.get("/manifest")
    async def read_manifest_state() -> Response:
        """The gateway's version, and what is wrong with its manifest."""
        return Response(await reports.manifest(), media_type="application/json")

    @routes.get("/servers")
    async def list_servers() -> Response:
        return Response(await reports.servers(), media_type="application/json")

    @routes.get("/records")
    async def read_recording_state() -> Response:
        """Tries to store the calls that have ended, and reports how many could not be stored."""
        return Response(await reports.records(), media_type="application/json")

    @routes.get("/scores", response_model=list[JsonObject])
    async def list_scores(agent: str | None = None, wait: bool = False) -> Response:
        """With `wait`, servers that are slow to start are not left out."""
        rows = await status.scores(agent and await keys.agent_named(agent), without_timeout=wait)
        return await as_json_list(rows)

    @routes.get("/replicas")
    async def list_replicas() -> list[JsonObject]:
        """The replicas that this one knows, starting with itself. On SQLite there are none."""
        return router.members.describe() if router else []

    return routes

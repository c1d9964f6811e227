"""The route that Prometheus scrapes."""

import asyncio
from collections.abc import Sized
from importlib import import_module

from fastapi import APIRouter, Depends, Response

from toolscore.common.threads import in_thread, in_turn
from toolscore.gateway.status import StatusReport
from toolscore.records.recorder import Recorder
from toolscore.registry.catalog import Catalog
from toolscore.store.approvals import ApprovalStore
from toolscore.web.auth.access import AccessControl


def metrics_routes(
    recorder: Recorder,
    catalog: Catalog,
    status: StatusReport,
    approvals: ApprovalStore,
    running_calls: Sized,
    access: AccessControl,
) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/metrics", dependencies=[Depends(access.require_admin)])
    async def read_metrics() -> Response:
        await in_thread(import_module, "toolscore.web.prometheus")  # it is slow to import, and seldom needed
        from toolscore.web.prometheus import MEDIA_TYPE, MetricsSnapshot

        await recorder.flush()
        await recorder.scores.refresh()
        pending = await asyncio.to_thread(approvals.count_pending)
        snapshot = MetricsSnapshot(recorder, catalog, status.servers(), len(running_calls), pending)
        return Response(await in_turn("the metrics", snapshot.text), media_type=MEDIA_TYPE)

    return routes

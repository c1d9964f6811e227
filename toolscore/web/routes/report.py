"""The admin route for the report."""

import time
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from toolscore.gateway.reports import Reports
from toolscore.records.masking import SecretMasker
from toolscore.store.history import CallFilter
from toolscore.web.bodies import as_masked_json
from toolscore.web.routes.records import Flush

DEFAULT_SECONDS = 7 * 86400
Moment = Annotated[float | None, Query(ge=0, le=10**11, description="Seconds since 1970.")]


def report_routes(reports: Reports, flush: Flush, masker: SecretMasker) -> APIRouter:
    routes = APIRouter()

    @routes.get("/report")
    async def make_report(
        since: Moment = None,
        until: Moment = None,
        server: str | None = None,
        tool: str | None = None,
        agent: str | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 20,
        wait: bool = False,
    ) -> Response:
        """What is failing, what callers get wrong, and what tools cost. The period is 7 days unless it is given."""
        if since is None:
            since = max((until or time.time()) - DEFAULT_SECONDS, 0)
        if until is not None and until < since:
            raise HTTPException(422, "The period ends before it begins. Give an `until` that is after `since`.")
        await flush()
        wanted = CallFilter(agent=agent or None, server=server or None, tool=tool or None, since=since, until=until)
        return as_masked_json(masker, await reports.make(wanted, limit, without_timeout=wait))

    return routes

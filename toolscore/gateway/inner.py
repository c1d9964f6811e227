"""A server that is part of the gateway: it is listed like any other, and has no process."""

import asyncio
from collections.abc import Mapping

from toolscore.gateway.call import Handler
from toolscore.manifest.entries import Entry
from toolscore.manifest.lock import Offer
from toolscore.protocol.calls import Request
from toolscore.protocol.headers import Mirrors
from toolscore.protocol.messages import Result, unknown_method
from toolscore.upstream.server import Facilities, Server


class InnerServer(Server):
    is_inner = True

    def __init__(
        self, entry: Entry, facilities: Facilities, offer: Offer, answer: Handler, names: Mapping[str, str] = {}
    ) -> None:
        super().__init__(entry, facilities)
        self.listing.offer, self.answer, self.fixed_names = offer, answer, names

    def discover(self) -> asyncio.Task[None]:
        return self.background.spawn(asyncio.sleep(0))

    async def request(self, request: Request, timeout: float | None = None, mirrors: Mirrors = ()) -> Result:
        raise unknown_method(request.method)

"""A server that is part of the gateway."""

import asyncio
from abc import ABC, abstractmethod

from toolscore.gateway.call import Call
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol.calls import Request
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import Result, unknown_method
from toolscore.upstream.server import Facilities, Server


class InProcessServer(Server, ABC):
    """A server with no process or connection. It is listed like any other, and its `answer` gets the whole `Call`."""

    is_in_process = True

    def __init__(self, entry: ServerEntry, facilities: Facilities, definitions: ServerDefinitions) -> None:
        super().__init__(entry, facilities)
        self.listing.definitions = definitions

    @abstractmethod
    async def answer(self, call: Call) -> Result: ...

    def discover(self) -> asyncio.Task[None]:
        return self.background.spawn(asyncio.sleep(0))

    async def request(self, request: Request, timeout: float | None = None, param_headers: ParamHeaders = ()) -> Result:
        raise unknown_method(request.method)

"""A server that is part of the gateway."""

import asyncio
from abc import abstractmethod

from toolscore.common.errors import Failure, Outage
from toolscore.gateway.call import Call, Handler
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject, Result, tool_failure, unknown_method
from toolscore.store.record import Outcome
from toolscore.upstream.definitions.listing import Listing
from toolscore.upstream.log import ServerLog
from toolscore.upstream.server import Server, ServerState, ServerStatus, Subscription


async def answer_or_explain(handler: Handler, call: Call) -> Result:
    """A `Failure` becomes the call's result. It is the caller's fault, unless something that it needs is down."""
    try:
        return await handler(call)
    except Failure as failure:
        call.record.outcome = Outcome.TOOL_ERROR if isinstance(failure, Outage) else Outcome.CALLER_ERROR
        return tool_failure(str(failure))


class InProcessServer(Server):
    """A server with no process or connection, and only a fixed list of tools. Its `answer` gets the whole `Call`."""

    is_in_process = True

    def __init__(self, entry: ServerEntry, log: ServerLog, definitions: ServerDefinitions) -> None:
        super().__init__(entry, Listing(definitions), log)

    @abstractmethod
    async def answer(self, call: Call) -> Result: ...

    def status(self) -> ServerStatus:
        return ServerStatus(ServerState.RUNNING)

    def discover(self) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        done.set_result(None)
        return done

    async def request(self, request: Request, timeout: float | None = None, param_headers: ParamHeaders = ()) -> Result:
        raise unknown_method(request.method)

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        return []

    async def subscribe(self, subscription: Subscription) -> None:
        raise unknown_method("resources/subscribe")

    def roots_changed(self, owner: str) -> None:
        pass

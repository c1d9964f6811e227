"""Asking a server to report changes: by subscription in one era, on listen streams in the other."""

import asyncio
from contextlib import suppress
from typing import Protocol

from toolscore.common.tasks import mark_seen
from toolscore.protocol import eras
from toolscore.protocol.calls import Request, ServerDescription
from toolscore.protocol.client.channel import RpcChannel
from toolscore.protocol.client.pending import PendingRequest
from toolscore.protocol.client.server_messages import ConnectionObserver, ServerMessageRouter
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.eras import Era
from toolscore.protocol.messages import INVALID_PARAMS, JsonObject, Result, RpcError

ACKNOWLEDGE_SECONDS = 10.0
REOPEN_SECONDS = 1.0


class _Connection(Protocol):
    """The part of `Client` that subscriptions use."""

    era: Era
    description: ServerDescription
    channel: RpcChannel
    router: ServerMessageRouter
    observer: ConnectionObserver
    subscribed: set[str]

    async def request(self, request: Request, timeout: float | None) -> Result: ...

    def prepare(self, request: Request, params: JsonObject, timeout: float | None) -> PendingRequest: ...


class ChangeSubscriptions:
    """Keeps a server reporting changes to its lists, and to the resources that callers watch."""

    def __init__(self, client: _Connection) -> None:
        self._client = client
        self._streams: dict[str, asyncio.Task[None]] = {}
        self._lock = asyncio.Lock()  # an unsubscribe must not overtake the next subscribe

    async def watch_lists(self) -> None:
        offered = self._client.description.capabilities
        wanted = {
            name: True
            for capability, name in eras.LIST_CHANGES.values()
            if offered.get(capability, {}).get("listChanged")
        }
        if wanted and self._client.era is Era.STATELESS:
            with suppress(RpcError, TimeoutError):  # its tools work all the same
                await self._open(wanted)

    async def subscribe(self, uri: str) -> None:
        async with self._lock:
            if uri in self._streams or uri in self._client.subscribed:
                return
            if self._client.era is Era.HANDSHAKE:
                await self._client.request(Request("resources/subscribe", {"uri": uri}), ACKNOWLEDGE_SECONDS)
                self._client.subscribed.add(uri)
                return
            try:
                stream, agreed = await self._open({"resourceSubscriptions": [uri]})
            except TimeoutError:
                raise ServerFault("did not acknowledge the subscription.") from None
            if not isinstance(agreed, dict) or not agreed.get("resourceSubscriptions"):
                stream.cancel()
                raise RpcError(INVALID_PARAMS, f"The server does not report changes to {uri}.")
            self._streams[uri] = stream

    async def unsubscribe(self, uri: str) -> None:
        async with self._lock:
            if stream := self._streams.pop(uri, None):
                stream.cancel()
            elif uri in self._client.subscribed:
                self._client.subscribed.discard(uri)
                with suppress(RpcError, ServerFault):
                    request = Request("resources/unsubscribe", {"uri": uri})
                    await self._client.request(request, ACKNOWLEDGE_SECONDS)

    async def _open(self, wanted: JsonObject) -> tuple[asyncio.Task[None], object]:
        acknowledged: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        acknowledged.add_done_callback(mark_seen)
        stream = self._client.channel.background.spawn(self._keep_open(wanted, acknowledged))
        try:
            async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
                return stream, (await acknowledged).get("notifications")
        except BaseException:
            stream.cancel()
            raise

    async def _keep_open(self, wanted: JsonObject, acknowledged: asyncio.Future[JsonObject]) -> None:
        client = self._client
        request = Request("subscriptions/listen", {"notifications": wanted})
        try:
            while True:
                call = client.prepare(request, request.params, None)
                client.router.acknowledgements[call.id] = acknowledged
                try:
                    await client.channel.send(call)
                except (RpcError, ServerFault) as error:
                    if not acknowledged.done():
                        acknowledged.set_exception(error)
                        return
                finally:
                    del client.router.acknowledgements[call.id]
                await asyncio.sleep(REOPEN_SECONDS)
                acknowledged = self._catch_up_when_acknowledged(wanted)
        finally:
            if not acknowledged.done():
                acknowledged.set_exception(ServerFault(client.channel.ended or "ended its stream."))

    def _catch_up_when_acknowledged(self, wanted: JsonObject) -> asyncio.Future[JsonObject]:
        """Changes made while the stream was down were never reported."""

        def catch_up(done: asyncio.Future[JsonObject]) -> None:
            client = self._client
            if error := done.exception():
                if isinstance(error, ServerFault) and client.channel.transport.stream_per_request:
                    client.channel.lost(str(error))
                return
            for method, (_, name) in eras.LIST_CHANGES.items():
                if name in wanted:
                    client.observer.on_change(method, {})

        acknowledged: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        acknowledged.add_done_callback(catch_up)
        return acknowledged

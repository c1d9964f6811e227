"""HTTP to an ASGI application in this process, with no socket.

The HTTP library's own ASGI transport collects the whole response before it returns any of it. This one streams, so
that a call's progress is seen as it happens and a large download is never held in memory.
"""

import asyncio
from collections.abc import AsyncIterator, MutableMapping
from typing import Any, TypeAlias, cast

import httpx2

from toolscore.protocol.server.reply import App, Scope

AsgiEvent: TypeAlias = MutableMapping[str, Any]


class InProcessTransport(httpx2.AsyncBaseTransport):
    """Runs the application once for each request. An exception in the application is raised to the client."""

    def __init__(self, app: App) -> None:
        self._app = app

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = _AsgiExchange(self._app, request)
        try:
            start = await exchange.next_event()
            if start["status"] == 500:  # Starlette sends this just before it raises the exception
                async for _ in exchange:
                    pass
        except BaseException:
            await exchange.aclose()
            raise
        return httpx2.Response(start["status"], headers=start.get("headers", []), stream=exchange)


class _AsgiExchange(httpx2.AsyncByteStream):
    """One run of the application. Iterating over it gives the body of the response."""

    def __init__(self, app: App, request: httpx2.Request) -> None:
        self._request_body = aiter(cast(httpx2.AsyncByteStream, request.stream))
        self._has_read_request = False
        self._events: asyncio.Queue[AsgiEvent] = asyncio.Queue(1)  # so that the application waits for a slow reader
        self._is_complete = False
        self._disconnected = asyncio.Event()
        self._task = asyncio.ensure_future(app(_scope_of(request), self._receive, self._send))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while not self._is_complete:
            event = await self.next_event()
            self._is_complete = not event.get("more_body")
            yield event.get("body", b"")
        self._disconnected.set()
        await self._task

    async def next_event(self) -> AsgiEvent:
        if self._events.empty():
            event = asyncio.ensure_future(self._events.get())
            try:
                await asyncio.wait([event, self._task], return_when=asyncio.FIRST_COMPLETED)
                if event.done():
                    return event.result()
            finally:
                event.cancel()
        if not self._events.empty():
            return self._events.get_nowait()
        if not self._task.cancelled():
            self._task.result()
        raise httpx2.RemoteProtocolError("it stopped before its answer was complete")

    async def aclose(self) -> None:
        """A request that is given up is cancelled, and has ended when this returns."""
        self._disconnected.set()
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _receive(self) -> AsgiEvent:
        if self._has_read_request:
            await self._disconnected.wait()
            return {"type": "http.disconnect"}
        chunk = await anext(self._request_body, None)
        self._has_read_request = chunk is None
        return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}

    async def _send(self, event: AsgiEvent) -> None:
        if not self._disconnected.is_set():
            await self._events.put(event)


def _scope_of(request: httpx2.Request) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.url.scheme,
        "root_path": "",
        "path": request.url.path,
        "raw_path": request.url.raw_path.partition(b"?")[0],
        "query_string": request.url.query,
        "headers": [(name.lower(), value) for name, value in request.headers.raw],
        "server": (request.url.host, request.url.port),
        "client": ("127.0.0.1", 0),
    }

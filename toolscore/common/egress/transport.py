"""Making HTTP requests from the host under a sandbox's egress rules."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx2

from toolscore.common.addresses import normal_host
from toolscore.common.egress.connections import find_route
from toolscore.common.egress.rules import EgressRules


class GuardedTransport(httpx2.AsyncBaseTransport):
    """An httpx transport that checks each request, and sends it to exactly the address that it checked."""

    def __init__(self, rules: Callable[[], EgressRules], **settings: Any) -> None:
        self._rules = rules
        self._settings = settings
        # Each host has its own pool: a connection verified for one name must not serve another at that address.
        self._pools: dict[tuple[str, str | None], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        host = url.raw_host.decode()
        is_secure = url.scheme == "https"
        route = await find_route(
            self._rules(), normal_host(host), url.port or (443 if is_secure else 80), tunnel=is_secure, owner=self
        )
        proxy = route.proxy.geturl() if route.proxy else None
        if (pool := self._pools.get((host, proxy))) is None:
            pool = self._pools[host, proxy] = httpx2.AsyncHTTPTransport(proxy=proxy, **self._settings)
        if proxy:
            return await pool.handle_async_request(request)
        extensions = {**request.extensions, "sni_hostname": host}
        *others, last = (
            httpx2.Request(
                request.method,
                url.copy_with(host=str(each)),
                headers=request.headers,
                stream=request.stream,
                extensions=extensions,
            )
            for each in route.addresses
        )
        for pinned in others:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await pool.handle_async_request(pinned)
        return await pool.handle_async_request(last)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

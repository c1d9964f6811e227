"""HTTP requests to one remote server: its headers, its login, and its failures as `ServerFault`s."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from ssl import SSLContext
from typing import Any, Protocol

import httpx2

from toolscore.common.addresses import is_loopback
from toolscore.common.egress.connections import EgressDenied
from toolscore.common.egress.rules import EgressRules
from toolscore.common.egress.transport import GuardedTransport
from toolscore.common.version import __version__
from toolscore.protocol.client.transport import NotSent, ServerFault
from toolscore.upstream.errors import NeedsLogin

CONNECT_SECONDS = 10.0
MAX_ATTEMPTS = 5  # for one request, counting redirects and the retry with a new token
USER_AGENT = f"toolscore/{__version__}"


class TokenSource(Protocol):
    """Gives the access token for a remote server. `advice` tells the user how to log in."""

    advice: str

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        """The access token, if there is one; after a rejection, a different one, if one can be had."""


@cache
def _certificates() -> SSLContext:
    return httpx2.create_ssl_context()


def new_client(url: httpx2.URL, rules: Callable[[], EgressRules] | None = None, **options: Any) -> httpx2.AsyncClient:
    """An HTTP client. With `rules`, it reaches only what a sandbox could."""
    settings: dict[str, Any] = {
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4),
        "verify": _certificates(),
    }
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        trust_env=not (rules or is_loopback(url.host)),  # a proxy's loopback is not ours
        transport=GuardedTransport(rules, **settings) if rules else None,
        **settings,
        **options,
    )


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def without_query(url: httpx2.URL) -> str:
    """The URL as it may be display_url, since a query may hold a key."""
    return f"{url.scheme}://{url.netloc.decode()}{url.path}"


@contextmanager
def as_faults(display_url: str) -> Iterator[None]:
    """Turns the HTTP library's errors into `ServerFault`s."""
    try:
        yield
    except EgressDenied as denial:
        raise NotSent(f"cannot be reached through the egress guard: {denial}.") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise NotSent(
            f"cannot be reached at {display_url} ({str(error) or type(error).__name__}). Is it running?"
        ) from error
    except httpx2.HTTPError as error:
        raise ServerFault(f"broke off the connection ({str(error) or type(error).__name__}).") from error


class RemoteEndpoint:
    """Sends requests to one server's URL. It renews a rejected token, and follows redirects on the same host."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        login: TokenSource | None,
        rules: Callable[[], EgressRules] | None = None,
    ) -> None:
        self.url = httpx2.URL(url)
        self.display_url = without_query(self.url)
        self._login = login
        given = {name.lower().encode(): value.strip().encode() for name, value in headers.items()}
        self._client = new_client(self.url, rules, headers={b"user-agent": USER_AGENT.encode(), **given})

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        headers: Mapping[bytes, bytes],
        body: bytes | AsyncIterable[bytes] | None = None,
        url: httpx2.URL | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        with as_faults(self.display_url):
            response = await self._send(
                self._client.build_request(method, url or self.url, headers=headers, content=body)
            )
            try:
                yield response
            finally:
                await response.aclose()

    async def close(self) -> None:
        await self._client.aclose()

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        token = await self._login.token() if self._login else None
        renewed = False
        for _ in range(MAX_ATTEMPTS):
            if token:
                request.headers["authorization"] = f"Bearer {token}"
            response = await self._client.send(request, stream=True)
            needs_scope = "insufficient_scope" in response.headers.get("www-authenticate", "")
            if response.status_code == 401 or (response.status_code == 403 and needs_scope):
                await response.aclose()
                token = await self._login.token(response) if self._login and not renewed else None
                if token is None:
                    advice = self._login.advice if self._login else 'Check the key in its "headers".'
                    raise NeedsLogin(f"needs login (HTTP {response.status_code}). {advice}")
                renewed = True
            elif response.status_code in (307, 308) and response.next_request:
                await response.aclose()
                request = response.next_request
                if not same_origin(request.url, self.url):  # the headers hold keys that are for this host alone
                    raise NotSent(
                        f'has moved to {request.url.copy_with(query=None)}. If you trust that, use it as "url".'
                    )
            else:
                return response
        raise NotSent("redirects in a circle.")


async def read_up_to(response: httpx2.Response, limit: int) -> bytes:
    """The body, or if it is longer than `limit`, a little more than that."""
    pieces = []
    size = 0
    async for piece in response.aiter_bytes():
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            break
    return b"".join(pieces)


def is_event_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return response.is_success and kind.lower().startswith("text/event-stream")

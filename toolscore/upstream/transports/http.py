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
from toolscore.common.text import shorten
from toolscore.common.version import __version__
from toolscore.protocol.client.transport import NotSent, ServerFault
from toolscore.upstream.errors import NeedsLogin, NeedsScope
from toolscore.upstream.transports.challenges import is_challenge, lacks_scope, required_scopes
from toolscore.upstream.transports.redirects import keep_https_in_redirect

CONNECT_SECONDS = 10.0
MAX_REDIRECTS = 4
CHECK_THE_KEY = 'Check the key in its "headers".'
USER_AGENT = f"toolscore/{__version__}"


class TokenSource(Protocol):
    """Gives the access token for a remote server."""

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        """The access token, if there is one; after a rejection, a different one, if one can be had."""

    async def refused(self, rejection: httpx2.Response) -> str:
        """Note what the server wants, for the next login, and return what the user should do."""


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
        event_hooks={"response": [keep_https_in_redirect]},
        **settings,
        **options,
    )


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def without_query(url: httpx2.URL) -> str:
    """The URL as it may be shown, since a query may hold a key."""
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
        *,
        advice: str = CHECK_THE_KEY,
    ) -> None:
        """`advice` says what to do if the server refuses a request, and there is no `login`."""
        self._advice = advice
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

    async def probe(self, method: str, headers: Mapping[bytes, bytes], body: bytes | None = None) -> httpx2.Response:
        """The status and headers of the answer to a request with no token, even if that is a challenge."""
        with as_faults(self.display_url):
            response = await self._follow(self._client.build_request(method, self.url, headers=headers, content=body))
            await response.aclose()
            return response

    async def close(self) -> None:
        await self._client.aclose()

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._follow(request, await self._login.token() if self._login else None)
        if not is_challenge(response):
            return response
        await response.aclose()
        if self._login and (token := await self._login.token(response)):
            response = await self._follow(response.request, token)
            if not is_challenge(response):
                return response
            await response.aclose()
        raise await self._login_fault(response)

    async def _follow(self, request: httpx2.Request, token: str | None = None) -> httpx2.Response:
        for _ in range(MAX_REDIRECTS + 1):
            if token:
                request.headers["authorization"] = f"Bearer {token}"
            response = await self._client.send(request, stream=True)
            if response.status_code not in (307, 308) or not response.next_request:
                return response
            await response.aclose()
            request = response.next_request
            if not same_origin(request.url, self.url):  # the headers hold keys that are for this host alone
                raise NotSent(self._describe_move(request.url))
        raise NotSent("redirects in a circle.")

    def _describe_move(self, target: httpx2.URL) -> str:
        if self.url.scheme == "https" and target.scheme != "https":
            return (
                f"redirects to {without_query(target)}, which is not encrypted, so nothing was sent there. "
                'Ask its operator for an https address, and use that as "url".'
            )
        return f'has moved to {without_query(target)}. If you trust that, use it as "url".'

    async def _login_fault(self, rejection: httpx2.Response) -> NeedsLogin:
        advice = await self._login.refused(rejection) if self._login else self._advice
        if not lacks_scope(rejection):
            return NeedsLogin(f"needs login (HTTP {rejection.status_code}). {advice}")
        scopes = shorten(" ".join(required_scopes(rejection)), 300)
        wanted = f'the scope "{scopes}"' if scopes else "more scopes"
        return NeedsScope(f"needs {wanted} for this request (HTTP {rejection.status_code}). {advice}")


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

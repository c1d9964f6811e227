"""Translating between a preview link and `http://localhost:PORT`, where the workspace's server believes it is.

Development servers refuse a Host that they do not know, and an Origin that differs from the Host. So the server is
shown only its own address, and that address is turned back into the link wherever the server sends the browser to it.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator

from toolscore.protocol.server.reply import HeaderList

# A server would believe these over the Host, or they are commands to a proxy in front of the gateway.
_DROPPED_FROM_REQUESTS = (b"host", b"forwarded", b"x-forwarded-", b"x-real-ip")
_DROPPED_FROM_RESPONSES = (b"x-accel-", b"x-sendfile", b"alt-svc")
_URL_HEADERS = (b"location", b"content-location", b"refresh", b"link")
_COOKIE_DOMAIN = re.compile(rb"(?i);\s*domain\s*=[^;]*")
_QUOTES = (b'"', b"'")


class AddressRewriter:
    """Rewrites one request and its response. `origin` is the link's, as the browser has it."""

    def __init__(self, origin: bytes, port: int) -> None:
        self._origin = origin
        self._host = b"localhost:%d" % port
        self._local_origin = b"http://" + self._host
        self._any_local_origin = re.compile(rb"http://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\]):%d(?!\d)" % port)
        self._quoted_local_origin = re.compile(rb"(?<=[\"'])%b(?!\d)" % self._local_origin)

    def request_headers(self, headers: HeaderList) -> HeaderList:
        """Another site's Origin is left as it is, so that the server can still refuse that site."""
        wants_page = any(name == b"accept" and b"text/html" in value for name, value in headers)
        rewritten = [(b"host", self._host)]
        for name, value in headers:
            if name in (b"origin", b"referer") and (value + b"/").startswith(self._origin + b"/"):
                value = self._local_origin + value.removeprefix(self._origin)
            elif name == b"accept-encoding" and wants_page:
                value = b"identity"  # a compressed page could not be rewritten
            if not name.startswith(_DROPPED_FROM_REQUESTS):
                rewritten.append((name, value))
        return rewritten

    def response_headers(self, headers: HeaderList) -> HeaderList:
        rewritten = [(b"x-accel-buffering", b"no")]  # or nginx would hold back a streamed response
        if all(name != b"referrer-policy" for name, _ in headers):
            rewritten.append((b"referrer-policy", b"same-origin"))  # the link is a secret
        for name, value in headers:
            if name in _URL_HEADERS:
                value = self._any_local_origin.sub(self._origin, value)
            elif name == b"set-cookie":
                value = _COOKIE_DOMAIN.sub(b"", value)  # which keeps the cookie to this one link
            if not name.startswith(_DROPPED_FROM_RESPONSES):
                rewritten.append((name, value))
        return rewritten

    async def page(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Rewrite the quoted URLs in HTML, such as those that a template builds from the Host."""
        held = b""
        async for chunk in chunks:
            text = held + chunk
            last_quote = max(map(text.rfind, _QUOTES))
            may_be_split = last_quote >= 0 and self._local_origin.startswith(text[last_quote + 1 :])
            text, held = (text[:last_quote], text[last_quote:]) if may_be_split else (text, b"")
            yield self._quoted_local_origin.sub(self._origin, text)
        yield held


def is_whole_page(status: int, headers: HeaderList) -> bool:
    """Whether a response's body is HTML that `AddressRewriter.page` can read."""
    by_name = dict(headers)
    is_html = by_name.get(b"content-type", b"").lower().startswith(b"text/html")
    return is_html and status != 206 and by_name.get(b"content-encoding", b"identity") == b"identity"

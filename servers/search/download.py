"""Downloading a URL. Each redirect is checked against the egress rules."""

import asyncio
import ssl
import zlib
from functools import cache
from typing import NamedTuple

import httpx2

from toolscore import ToolError, __version__
from toolscore.common.egress.connections import EgressDenied
from toolscore.common.egress.rules import EgressRules
from toolscore.common.egress.transport import GuardedTransport

from .._shared.errors import CallerError

MAX_DOWNLOAD_BYTES = 20 * 2**20
DOWNLOAD_SECONDS = 30.0
MAX_REDIRECTS = 10
_HEADERS = {
    "user-agent": f"Mozilla/5.0 (compatible; ToolScore/{__version__})",
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "accept-encoding": "gzip",
}


class Download(NamedTuple):
    """The final response to a request, with its body up to the size limit."""

    url: str
    status: int
    media_type: str
    charset: str | None
    body: bytes
    is_whole: bool
    retry_after: str | None


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def download(given: str, rules: EgressRules, seconds: float = DOWNLOAD_SECONDS) -> Download:
    place = given.strip()
    transport = GuardedTransport(lambda: rules, verify=_certificates())
    client = httpx2.AsyncClient(transport=transport, headers=_HEADERS, timeout=httpx2.Timeout(None, connect=10))
    try:
        async with client, asyncio.timeout(seconds):
            url = httpx2.URL(place if "://" in place else f"https://{place}")
            for hop in range(MAX_REDIRECTS + 1):
                place = f"{given}, which redirects to {url}," if hop else given
                if url.scheme not in ("http", "https") or not url.host:
                    raise CallerError(f"{place} is not an http:// or https:// address.")
                if isinstance(outcome := await _get(client, url), Download):
                    return outcome
                url = url.join(outcome)
    except EgressDenied as denial:
        raise CallerError(
            f"{place} {'is refused by the egress guard' if denial.status == 403 else 'failed'}: {denial}."
        ) from None
    except TimeoutError:
        raise ToolError(f"{place} took more than {seconds:g} s. Try again, or download it in the shell.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, OverflowError, zlib.error) as error:
        raise ToolError(f"{place} could not be fetched: {str(error) or type(error).__name__}.") from None
    raise CallerError(f"{given} redirects more than {MAX_REDIRECTS} times. Try the browser.")


async def _get(client: httpx2.AsyncClient, url: httpx2.URL) -> Download | str:
    """Return the response, or the location that it redirects to."""
    async with client.stream("GET", url) as response:
        if response.has_redirect_location:
            return response.headers["location"]
        body = await _read(response)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    return Download(
        url=str(url),
        status=response.status_code,
        media_type=media_type,
        charset=response.charset_encoding,
        body=body[:MAX_DOWNLOAD_BYTES],
        is_whole=len(body) <= MAX_DOWNLOAD_BYTES,
        retry_after=response.headers.get("retry-after"),
    )


async def _read(response: httpx2.Response) -> bytes:
    """Read the body. It is decompressed here, with a limit, since a small response can expand to any size."""
    coding = response.headers.get("content-encoding", "identity").lower()
    body = bytearray()
    if coding in ("br", "zstd"):
        raise ValueError(f"it is compressed with {coding}, which was not asked for")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if coding in ("gzip", "x-gzip", "deflate") else None
    async for data in response.aiter_raw():
        body += unpacker.decompress(data, MAX_DOWNLOAD_BYTES + 1 - len(body)) if unpacker else data
        if len(body) > MAX_DOWNLOAD_BYTES:
            break
    return bytes(body)

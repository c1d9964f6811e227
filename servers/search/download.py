"""Getting a URL. Each hop is checked by the egress guard's rules, and goes to the address that was checked."""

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
    place, transport = given.strip(), GuardedTransport(lambda: rules, verify=_certificates())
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
    """What is there, or where it redirects to."""
    async with client.stream("GET", url) as response:
        if response.has_redirect_location:
            return response.headers["location"]
        body = await _read(response)
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    about = str(url), response.status_code, media_type, response.charset_encoding
    return Download(
        *about, body[:MAX_DOWNLOAD_BYTES], len(body) <= MAX_DOWNLOAD_BYTES, response.headers.get("retry-after")
    )


async def _read(response: httpx2.Response) -> bytes:
    """Unpacked here, since a small answer can unpack to any size."""
    coding, body = response.headers.get("content-encoding", "identity").lower(), bytearray()
    if coding in ("br", "zstd"):
        raise ValueError(f"it is compressed with {coding}, which was not asked for")
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if coding in ("gzip", "x-gzip", "deflate") else None
    async for data in response.aiter_raw():
        body += unpacker.decompress(data, MAX_DOWNLOAD_BYTES + 1 - len(body)) if unpacker else data
        if len(body) > MAX_DOWNLOAD_BYTES:
            break
    return bytes(body)

"""Requests to a gateway's REST routes."""

import json
import sys
from collections.abc import AsyncIterable, AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import IO, Any, TypeAlias
from urllib.parse import parse_qs, quote, urlsplit

import httpx2

from toolscore.client.errors import USAGE_ERROR_HEADER, KeyRefused
from toolscore.client.http import GatewayConnection
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import shorten
from toolscore.protocol.framing import LineSplitter
from toolscore.protocol.messages import JsonObject

# A dict is sent as JSON, and bytes are sent as they are.
Body: TypeAlias = JsonObject | bytes | AsyncIterable[bytes] | None

_JSON_LINES = "application/jsonl"
_ERROR_LINE = b'{"type":"error",'  # the last line of an answer that the gateway breaks off


class RestClient:
    """Sends requests to the routes under one prefix, with one credential. An error response raises `Failure`.

    If the gateway does not accept the credential, `KeyRefused` has `refusal_message` and then the gateway's reason.
    """

    def __init__(self, connection: GatewayConnection, prefix: str, key: str | None, refusal_message: str) -> None:
        self._connection = connection
        self._prefix = prefix
        self._key = key
        self._refusal_message = refusal_message

    async def get(self, route: str, **query: object) -> Any:
        return self.json_of(await self.request("GET", route, query=query))

    async def items(self, route: str, **query: object) -> AsyncIterator[Any]:
        """The items of a list as they arrive, from each of its pages in turn."""
        asked: Mapping[str, object] | None = query
        while asked is not None:
            async with self._stream("GET", route, None, asked, (), wants_lines=True) as response:
                if response.headers.get("content-type") == _JSON_LINES:
                    async for line in _lines(response):
                        yield json.loads(line)
                else:  # an older gateway
                    await response.aread()
                    for item in self.json_of(response):
                        yield item
            following = response.links.get("next")
            asked = parse_qs(urlsplit(following["url"]).query, keep_blank_values=True) if following else None

    async def post(self, route: str, body: Body = None) -> Any:
        return self.json_of(await self.request("POST", route, body))

    async def put(self, route: str, body: Body = None) -> Any:
        return self.json_of(await self.request("PUT", route, body))

    async def delete(self, route: str) -> Any:
        return self.json_of(await self.request("DELETE", route))

    async def download(self, route: str, file: IO[bytes], **query: object) -> None:
        """Write the response's body to the file as it arrives."""
        async with self._stream("GET", route, None, query, accept=()) as response:
            is_lines = response.headers.get("content-type") == _JSON_LINES
            async for data in _lines(response) if is_lines else response.aiter_bytes():
                file.write(data + b"\n" if is_lines else data)

    async def request(
        self,
        method: str,
        route: str,
        body: Body = None,
        *,
        query: Mapping[str, object] = {},
        accept: Collection[int] = (),
    ) -> httpx2.Response:
        """The whole response. An error status in `accept` is returned and not raised."""
        async with self._stream(method, route, body, query, accept) as response:
            await response.aread()
        return response

    def json_of(self, response: httpx2.Response) -> Any:
        if response.status_code == 204:
            return None
        try:
            return json.loads(response.content)
        except ValueError:
            raise self._connection.unexpected(response) from None

    @asynccontextmanager
    async def _stream(
        self,
        method: str,
        route: str,
        body: Body,
        query: Mapping[str, object],
        accept: Collection[int],
        *,
        wants_lines: bool = False,
    ) -> AsyncIterator[httpx2.Response]:
        headers = {b"accept": _JSON_LINES.encode()} if wants_lines else {}
        if isinstance(body, dict):
            headers[b"content-type"] = b"application/json"
            # A lone surrogate, which a model or a shell may well produce, becomes a question mark.
            body = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        path = f"{self._prefix}/{route}"
        async with self._connection.stream(
            method, path, key=self._key, query=query, headers=headers, content=body
        ) as response:
            if not (response.is_success or response.status_code in accept):
                await response.aread()
                raise self._error(response)
            yield response

    def _error(self, response: httpx2.Response) -> Failure:
        reason = _reason_in(response)
        if response.status_code == 401:
            return KeyRefused(f"{self._refusal_message} {reason or ''}".strip())
        if reason is None:
            return self._connection.unexpected(response)
        if reason in ("Not Found", "Method Not Allowed"):  # the framework's words for a route that does not exist
            return Failure(
                f"The gateway at {self._connection.url} has no route {response.url.path}. "
                "Check its address, and upgrade it if it is older than this command."
            )
        return UsageError(reason) if USAGE_ERROR_HEADER in response.headers else Failure(reason)


def path_segment(name: str) -> str:
    """A name as one part of a route, so that no name can lead to another route."""
    if not name or "/" in name:  # the gateway decodes an escaped slash before it routes
        raise Failure(f'Nothing is named "{shorten(name, 200)}": a name is not empty, and has no slash.')
    return escaped_path(name)


def escaped_path(path: str) -> str:
    # Dots are escaped too, or the HTTP library would resolve "..".
    return quote(path, errors="replace").replace(".", "%2E")


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """The library's own would also end a line at characters that JSON allows in a string."""
    splitter = LineSplitter(sys.maxsize)
    async for data in response.aiter_bytes():
        for line in splitter.feed(data):
            assert isinstance(line, bytes)
            if line.startswith(_ERROR_LINE):
                raise Failure(json.loads(line)["message"])
            yield line


def _reason_in(response: httpx2.Response) -> str | None:
    """A route says why in `detail`. A request that is refused before it reaches a route gets a JSON-RPC error."""
    try:
        body = json.loads(response.content)
        reason = body.get("detail") or body["error"]["message"]
        if isinstance(reason, list):  # the parameters that are not valid
            return " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in reason)
        return str(reason)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None

"""Lists over REST: their pages, and sending one item at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeVar
from urllib.parse import urlencode

import msgspec
from fastapi import Depends, Query, Request, Response

from toolscore.protocol.framing import line
from toolscore.protocol.messages import JsonObject
from toolscore.web.streaming import JSON_LINES, streamed

T = TypeVar("T")

Offset = Annotated[int, Query(ge=0, le=10**9, description="How many items to skip.")]


def link_to_next_page(request: Request, **changes: object) -> dict[str, str]:
    """The `Link` header of RFC 8288. Its address is relative, so it also holds behind a proxy."""
    kept = [(name, value) for name, value in request.query_params.multi_items() if name not in changes]
    return {"Link": f'<?{urlencode([*kept, *changes.items()], errors="replace")}>; rel="next"'}


@dataclass
class PageRequest:
    """The part of a list that a request asks for. Without a limit, that is all the rest of it."""

    request: Request
    response: Response
    offset: int
    limit: int | None
    headers: dict[str, str] = field(default_factory=dict)  # `of` puts the link to the next page here

    def of(self, items: Sequence[T]) -> list[T]:
        """Cut the page out. A route that makes its own response must give it `headers` afterwards."""
        end = len(items) if self.limit is None else self.offset + self.limit
        self.headers = link_to_next_page(self.request, offset=end) if end < len(items) else {}
        self.response.headers.update(self.headers)
        return list(items[self.offset : end])


async def _page(
    request: Request,
    response: Response,
    offset: Offset = 0,
    limit: Annotated[int | None, Query(ge=1, le=10**9, description="The most items to list.")] = None,
) -> PageRequest:
    return PageRequest(request, response, offset, limit)


Page = Annotated[PageRequest, Depends(_page)]


async def as_list(request: Request, items: Iterable[object], headers: Mapping[str, str] | None = None) -> Response:
    """A JSON array, or JSON Lines for a client that asks for those. Iterating over `items` may block."""
    if JSON_LINES in request.headers.get("accept", ""):
        return await streamed(request, (line(msgspec.json.encode(each)) for each in items), JSON_LINES, headers)
    return await streamed(request, _array(items, b"[", b"]"), "application/json", headers)


async def as_object_with_list(
    request: Request, fields: JsonObject, name: str, items: Iterable[object], headers: Mapping[str, str] | None = None
) -> Response:
    """An object with these fields, and then the items under `name`. Iterating over `items` may block."""
    start = msgspec.json.encode({**fields, name: []}).removesuffix(b"]}")
    return await streamed(request, _array(items, start, b"]}"), "application/json", headers)


def _array(items: Iterable[object], start: bytes, end: bytes) -> Iterator[bytes]:
    yield start
    for number, item in enumerate(items):
        if number:
            yield b","
        yield msgspec.json.encode(item)
    yield end

"""Cutting MCP's lists into pages. Reading all the pages of a list costs no more than making the list once."""

import time
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from toolscore.protocol.calls import Request
from toolscore.protocol.client.lists import LISTS
from toolscore.protocol.messages import INVALID_PARAMS, JsonObject, Result, RpcError

PAGE_SIZE = 1000  # some clients read only the first page
KEPT_SECONDS = 60.0
MAX_KEPT_ITEMS = 200_000


def page_range(request: Request) -> slice:
    cursor = request.params.get("cursor") or "0"
    if not (isinstance(cursor, str) and cursor.isdecimal() and len(cursor) < 10):
        raise RpcError(INVALID_PARAMS, "This cursor is not one of ours. List again from the start.")
    return slice(int(cursor), int(cursor) + PAGE_SIZE)


def as_page(request: Request, items: list[JsonObject], total: int) -> Result:
    """`items` are those in the request's `page_range`, of a list that has `total`."""
    page: Result = {LISTS[request.method][0]: items}
    end = page_range(request).stop
    return {**page, "nextCursor": str(end)} if end < total else page


class _KeptList(NamedTuple):
    items: list[JsonObject]
    source: object
    expires: float


class Pager:
    """Keeps a long list from its first page to its last. If it is gone, as on another replica, it is made again."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _KeptList] = {}  # the one that was read longest ago is first

    async def page(
        self, request: Request, reader: Hashable, source: object, make_list: Callable[[], Awaitable[list[JsonObject]]]
    ) -> Result:
        """A kept list serves only the same `reader`, and only while what it was made from equals `source`."""
        wanted, key = page_range(request), (reader, request.method)
        kept = self._kept.pop(key, None)
        if not (kept and wanted.start and kept.source == source and time.monotonic() < kept.expires):
            kept = _KeptList(await make_list(), source, time.monotonic() + KEPT_SECONDS)
        if wanted.stop < len(kept.items):
            self._make_room(len(kept.items))
            self._kept[key] = kept
        return as_page(request, kept.items[wanted], len(kept.items))

    def _make_room(self, needed: int) -> None:
        now = time.monotonic()
        self._kept = {key: each for key, each in self._kept.items() if now < each.expires}
        excess = needed + sum(len(each.items) for each in self._kept.values()) - MAX_KEPT_ITEMS
        while excess > 0 and self._kept:
            excess -= len(self._kept.pop(next(iter(self._kept))).items)

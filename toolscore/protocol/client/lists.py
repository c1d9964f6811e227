"""Reading a paged list to its end."""

from collections.abc import Iterable
from typing import Protocol

import msgspec

from toolscore.common.threads import paced
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.messages import JsonObject, Result, field

MAX_PAGES = 1000

# Each list: the field that holds its items, and the key that identifies one.
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "skills/list": ("skills", "uri"),
}


class RequestSender(Protocol):
    """A connection or a server, to which requests can be sent."""

    async def request(self, request: Request, timeout: float | None) -> Result: ...


async def read_list(
    client: RequestSender, method: str, timeout: float | None, caller: Caller | None = None
) -> list[JsonObject]:
    name, identity = LISTS[method]
    items: dict[str, JsonObject] = {}
    cursors: list[str] = []
    while len(cursors) < MAX_PAGES:
        request = Request(method, {"cursor": cursors[-1]} if cursors else {}, caller or Caller())
        page = await client.request(request, timeout)
        cursor = field(page, "nextCursor")
        async for item in paced(_items_in(page, name)):
            if isinstance(item, dict) and isinstance(item.get(identity), str):
                items.setdefault(item[identity], item)
        if not isinstance(cursor, str) or cursor in cursors:
            break
        cursors.append(cursor)
    return list(items.values())


def _items_in(page: Result, name: str) -> Iterable[object]:
    """They are decoded one at a time, since a page may be huge."""
    listed = page.get(name)
    if not isinstance(listed, msgspec.Raw):
        return listed if isinstance(listed, list) else ()
    try:
        return map(msgspec.json.decode, msgspec.json.decode(listed, type=list[msgspec.Raw]))
    except msgspec.ValidationError:
        return ()

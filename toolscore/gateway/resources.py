"""Resources: listing them across servers, and finding the server that a URI belongs to.

URIs are passed on as they are, since tool results and definitions mention them too. Only where two
servers have the same one does the later server's become `toolscore://<server>/<uri>`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from toolscore.gateway.send import relay, unavailable
from toolscore.manifest.settings import server_prefix
from toolscore.protocol import eras
from toolscore.protocol.calling.transport import ServerFault
from toolscore.protocol.calls import Caller, Listener, Release, Request
from toolscore.protocol.messages import (
    METHOD_NOT_FOUND,
    RESOURCE_NOT_FOUND,
    JsonObject,
    Result,
    RpcError,
    field,
)
from toolscore.registry.shelf import Shelf
from toolscore.upstream.fleet import LIST_PATIENCE_SECONDS
from toolscore.upstream.server import Server
from toolscore.upstream.subscriptions import Subscription

T = TypeVar("T")
ALIAS = "toolscore://"


def _alias_prefix(shelf: Shelf) -> str:
    return f"{ALIAS}{server_prefix(shelf.server.label)}/"


class Resources:
    def __init__(self) -> None:
        self._listed: dict[str, frozenset[str]] = {}  # each server's URIs, when it was last asked

    async def listed(self, shelves: Sequence[Shelf], caller: Caller, *, strict: bool) -> list[JsonObject]:
        """Unless `strict`, a server that fails or is slow is left out, so that the rest are listed."""

        async def list_one(shelf: Shelf) -> list[JsonObject]:
            try:
                async with asyncio.timeout(None if strict else LIST_PATIENCE_SECONDS):
                    resources = await shelf.server.list_resources(caller)
            except (ServerFault, RpcError, TimeoutError) as error:
                if strict:
                    raise (unavailable(shelf.server, error) if isinstance(error, ServerFault) else error) from None
                return []
            self._listed[shelf.server.name] = frozenset(each["uri"] for each in resources)
            return resources

        return _merge(shelves, await asyncio.gather(*map(list_one, shelves)), "uri")

    def templates(self, shelves: Sequence[Shelf]) -> list[JsonObject]:
        return _merge(shelves, [shelf.offer.resource_templates for shelf in shelves], "uriTemplate")

    async def read(self, shelves: Sequence[Shelf], request: Request) -> Result:
        asked = request.text("uri")

        async def read_from(shelf: Shelf, uri: str) -> Result:
            result = await relay(shelf.server, request, uri=uri)
            if uri != asked and isinstance(contents := field(result, "contents"), list):
                result["contents"] = [{**each, "uri": _alias_prefix(shelf) + each["uri"]} for each in contents]
            return result

        return await self._at_its_server(shelves, asked, request.caller, read_from)

    async def subscribe(self, shelves: Sequence[Shelf], asked: str, listener: Listener, caller: Caller) -> Release:
        async def subscribe_at(shelf: Shelf, uri: str) -> Release:
            def under_alias(method: str, params: JsonObject) -> None:
                listener(eras.RESOURCE_UPDATED, {**params, "uri": _alias_prefix(shelf) + params["uri"]})

            subscription = Subscription(uri, listener if uri == asked else under_alias, caller)
            try:
                await shelf.server.subscribe(subscription)
            except ServerFault as fault:
                raise unavailable(shelf.server, fault) from None
            return subscription.release

        return await self._at_its_server(shelves, asked, caller, subscribe_at)

    async def complete(self, shelves: Sequence[Shelf], request: Request, reference: JsonObject) -> Result:
        async def complete_at(shelf: Shelf, uri: str) -> Result:
            return await complete(shelf.server, request, {**reference, "uri": uri})

        return await self._at_its_server(shelves, str(reference.get("uri")), request.caller, complete_at)

    async def _at_its_server(
        self, shelves: Sequence[Shelf], uri: str, caller: Caller, use: Callable[[Shelf, str], Awaitable[T]]
    ) -> T:
        for shelf in shelves:
            if uri.startswith(prefix := _alias_prefix(shelf)):
                return await use(shelf, uri.removeprefix(prefix))
        if len(shelves) == 1:
            return await use(shelves[0], uri)
        if not (owner := self._known_owner(shelves, uri)):
            await self.listed(shelves, caller, strict=False)
            owner = self._known_owner(shelves, uri)
        if owner:
            return await use(owner, uri)
        # A tool may link to a resource that its server never lists.
        for shelf in shelves:
            try:
                return await use(shelf, uri)
            except RpcError:
                continue
        raise RpcError(RESOURCE_NOT_FOUND, f"Resource not found: {uri}", {"uri": uri})

    def _known_owner(self, shelves: Sequence[Shelf], uri: str) -> Shelf | None:
        for shelf in shelves:
            if uri in self._listed.get(shelf.server.name, ()):
                return shelf
        fits = [
            (closeness, -position)
            for position, shelf in enumerate(shelves)
            for each in shelf.offer.resource_templates
            if (closeness := _fit(each.get("uriTemplate", ""), uri))
        ]
        return shelves[-max(fits)[1]] if fits else None


async def complete(server: Server, request: Request, reference: JsonObject) -> Result:
    """The gateway offers completions for all, so a server without them has simply no suggestions."""
    try:
        return await relay(server, request, ref=reference)
    except RpcError as error:
        if error.code == METHOD_NOT_FOUND:
            return {"completion": {"values": []}}
        raise


def _fit(template: str, uri: str) -> int:
    """How many of the template's literal characters the URI has in order; 0 if it does not fit."""
    first, *rest = template.split("{")
    literals = [first, *(piece.partition("}")[2] for piece in rest)]
    if not uri.startswith(first) or not uri.endswith(literals[-1]):
        return 0
    position = 0
    for literal in literals:
        if (position := uri.find(literal, position)) < 0:
            return 0
        position += len(literal)
    return sum(map(len, literals)) + (len(uri) if uri == template else 0)


def _merge(shelves: Sequence[Shelf], lists: Sequence[list[JsonObject]], key: str) -> list[JsonObject]:
    merged: dict[str, JsonObject] = {}
    for shelf, items in zip(shelves, lists, strict=True):
        for item in items:
            shown = {**item, key: _alias_prefix(shelf) + item[key]} if item[key] in merged else item
            merged[shown[key]] = shown
    return list(merged.values())

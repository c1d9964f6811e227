"""Resources: listing them across servers, and finding the server that a URI belongs to.

URIs are passed on as they are, since tool results and definitions mention them too. Only where two
servers have the same one does the later server's get an alias.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from toolscore.common.threads import paced
from toolscore.gateway.redaction.requests import redactor_of
from toolscore.gateway.relay import relay, relay_unredacted, unavailable_error
from toolscore.gateway.resource_aliases import alias_of, first_to_declare, shown_uri, without_alias
from toolscore.gateway.skill_pins import check_file
from toolscore.protocol import eras
from toolscore.protocol.calls import Caller, Listener, Request, Unsubscribe
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.messages import (
    METHOD_NOT_FOUND,
    RESOURCE_NOT_FOUND,
    JsonObject,
    Result,
    RpcError,
    field,
)
from toolscore.registry.server_catalog import ServerCatalog
from toolscore.upstream.manager import LIST_WAIT_SECONDS
from toolscore.upstream.server import Server, Subscription

T = TypeVar("T")


class ResourceRouter:
    """Merges the resources of several servers, and sends each request about a URI to the server that has it."""

    def __init__(self) -> None:
        self._listed: dict[tuple[str, str | None], frozenset[str]] = {}  # each server's URIs, when it was last asked

    async def listed(self, catalogs: Sequence[ServerCatalog], caller: Caller, *, strict: bool) -> list[JsonObject]:
        """Unless `strict`, a server that fails or is slow is left out, so that the rest are listed."""

        async def list_one(catalog: ServerCatalog) -> list[JsonObject]:
            try:
                async with asyncio.timeout(None if strict else LIST_WAIT_SECONDS):
                    resources = await catalog.server.list_resources(caller)
                if redactor := redactor_of(catalog.server):
                    resources = (await redactor.result({"resources": resources}, caller))["resources"]
            except (ServerFault, RpcError, TimeoutError) as error:
                if strict:
                    raise (
                        unavailable_error(catalog.server, error) if isinstance(error, ServerFault) else error
                    ) from None
                return []
            self._listed[_key_of(catalog.server)] = frozenset(each["uri"] for each in resources)
            return resources

        return await _merge(catalogs, await asyncio.gather(*map(list_one, catalogs)), "uri")

    async def templates(self, catalogs: Sequence[ServerCatalog]) -> list[JsonObject]:
        return await _merge(catalogs, [catalog.definitions.resource_templates for catalog in catalogs], "uriTemplate")

    async def read(self, catalogs: Sequence[ServerCatalog], request: Request) -> Result:
        asked = request.text("uri")

        async def read_from(catalog: ServerCatalog, uri: str) -> Result:
            is_code = first_to_declare([catalog], uri) is not None  # an app or a skill, which redaction would break
            result = await (relay_unredacted if is_code else relay)(catalog.server, request, uri=uri)
            check_file(catalog.server, uri, result)
            if uri != asked and isinstance(contents := field(result, "contents"), list):
                result["contents"] = [{**each, "uri": alias_of(catalog, each["uri"])} for each in contents]
            return result

        return await self.on_owning_server(catalogs, asked, request.caller, read_from)

    async def subscribe(
        self, catalogs: Sequence[ServerCatalog], asked: str, listener: Listener, caller: Caller
    ) -> Unsubscribe:
        async def subscribe_at(catalog: ServerCatalog, uri: str) -> Unsubscribe:
            def under_alias(method: str, params: JsonObject) -> None:
                listener(eras.RESOURCE_UPDATED, {**params, "uri": alias_of(catalog, params["uri"])})

            subscription = Subscription(uri, listener if uri == asked else under_alias, caller)
            try:
                await catalog.server.subscribe(subscription)
            except ServerFault as fault:
                raise unavailable_error(catalog.server, fault) from None
            return subscription.release

        return await self.on_owning_server(catalogs, asked, caller, subscribe_at)

    async def complete(self, catalogs: Sequence[ServerCatalog], request: Request, reference: JsonObject) -> Result:
        async def complete_at(catalog: ServerCatalog, uri: str) -> Result:
            return await complete(catalog.server, request, {**reference, "uri": uri})

        return await self.on_owning_server(catalogs, str(reference.get("uri")), request.caller, complete_at)

    async def on_owning_server(
        self,
        catalogs: Sequence[ServerCatalog],
        uri: str,
        caller: Caller,
        use: Callable[[ServerCatalog, str], Awaitable[T]],
    ) -> T:
        for catalog in catalogs:
            if (own_uri := without_alias(catalog, uri)) is not None:
                return await use(catalog, own_uri)
        if len(catalogs) == 1:
            return await use(catalogs[0], uri)
        if not (owner := self._known_owner(catalogs, uri)):
            await self.listed(catalogs, caller, strict=False)
            owner = self._known_owner(catalogs, uri)
        if owner:
            return await use(owner, uri)
        # A tool may link to a resource that its server never lists.
        for catalog in catalogs:
            try:
                return await use(catalog, uri)
            except RpcError:
                continue
        raise RpcError(RESOURCE_NOT_FOUND, f"Resource not found: {uri}", {"uri": uri})

    def _known_owner(self, catalogs: Sequence[ServerCatalog], uri: str) -> ServerCatalog | None:
        if declaring := first_to_declare(catalogs, uri):
            return declaring
        for catalog in catalogs:
            if uri in self._listed.get(_key_of(catalog.server), ()):
                return catalog
        best, best_length = None, 0
        for catalog in catalogs:
            for template in catalog.definitions.resource_templates:
                length = _match_length(template.get("uriTemplate", ""), uri)
                if length > best_length:
                    best, best_length = catalog, length
        return best


def _key_of(server: Server) -> tuple[str, str | None]:
    return server.name, server.entry.visible_to


async def complete(server: Server, request: Request, reference: JsonObject) -> Result:
    """The gateway offers completions for all, so a server without them has simply no suggestions."""
    try:
        return await relay(server, request, ref=reference)
    except RpcError as error:
        if error.code == METHOD_NOT_FOUND:
            return {"completion": {"values": []}}
        raise


def _match_length(template: str, uri: str) -> int:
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


async def _merge(catalogs: Sequence[ServerCatalog], lists: Sequence[list[JsonObject]], key: str) -> list[JsonObject]:
    merged: dict[str, JsonObject] = {}
    for catalog, items in zip(catalogs, lists, strict=True):
        async for item in paced(items):
            uri = alias_of(catalog, item[key]) if item[key] in merged else shown_uri(catalogs, catalog, item[key])
            merged[uri] = {**item, key: uri}
    return list(merged.values())

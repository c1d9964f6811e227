"""The routes from which a client learns how to use the gateway: the OpenAPI document and the OAuth metadata."""

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response

from toolscore.common.threads import in_turn, paced
from toolscore.gateway.identity import Identity
from toolscore.gateway.scoped_gateway import GatewayFactory
from toolscore.protocol.messages import JsonObject
from toolscore.records.masking import SecretMasker
from toolscore.registry.catalog import Catalog
from toolscore.web import openapi
from toolscore.web.auth.access import AccessControl, key_of
from toolscore.web.auth.callers import METADATA_PATH, resource_metadata
from toolscore.web.bodies import as_masked_json


def discovery_routes(
    api: FastAPI, gateway_for: GatewayFactory, catalog: Catalog, access: AccessControl, masker: SecretMasker
) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    async def document(tools: list[JsonObject], *, for_admin: bool) -> Response:
        def build() -> Response:
            return as_masked_json(masker, openapi.document(api.openapi(), tools, for_admin=for_admin))

        return await in_turn("the OpenAPI document", build)

    @routes.get(f"{openapi.ADMIN_PREFIX}/openapi.json", dependencies=[Depends(access.require_admin)])
    async def read_whole_document() -> Response:
        tools = catalog.tools
        definitions = [{**tools[name].definition, "name": name} async for name in paced(tools.names_for_model)]
        return await document(definitions, for_admin=True)

    @routes.get("/openapi.json")
    async def read_document(request: Request) -> Response:
        """It has the tools that the caller may use, and none if the caller has no key."""
        key = key_of(request)
        if key is not None and await access.keys.admin_for_token(key):
            return await read_whole_document()
        if key is None and access.requires_key:
            return await document([], for_admin=True)
        gateway = gateway_for(Identity(await access.calling_agent(request, None)))
        return await document(await gateway.tool_definitions(), for_admin=False)

    @routes.get(METADATA_PATH + "{path:path}")
    async def read_resource_metadata(request: Request, path: str) -> JsonObject:
        if (metadata := resource_metadata(request.scope, access.keys, path)) is None:
            raise HTTPException(404, 'This gateway takes only keys. For tokens, set "signIn" or "jwt" in its manifest.')
        return metadata

    return routes

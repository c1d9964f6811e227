"""The capabilities, name and instructions that the gateway gives a client that connects."""

from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol import eras
from toolscore.protocol.calls import ServerDescription
from toolscore.protocol.messages import JsonObject
from toolscore.registry.server_catalog import ServerCatalog

_ALL_CAPABILITIES: JsonObject = {
    "tools": {},
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
}


def describe_gateway(catalogs: list[ServerCatalog]) -> ServerDescription:
    """For /mcp."""
    sections = [
        f"## The {server_prefix(each.server.label)}_* tools\n\n{each.instructions}"
        for each in catalogs
        if each.instructions
    ]
    return ServerDescription(_advertised(_ALL_CAPABILITIES, catalogs), eras.OUR_INFO, "\n\n".join(sections) or None)


def describe_server(catalog: ServerCatalog) -> ServerDescription:
    """For /mcp/<server>."""
    definitions = catalog.server.listing.definitions
    if definitions is None:  # it has not started yet, so it may turn out to have anything
        return describe_gateway([])
    info = {**eras.OUR_INFO, "name": catalog.server.label, **definitions.server_info}
    capabilities = {"tools": {}, **definitions.capabilities} if definitions.tools else definitions.capabilities
    return ServerDescription(_advertised(capabilities, [catalog]), info, catalog.instructions)


def _advertised(capabilities: JsonObject, catalogs: list[ServerCatalog]) -> JsonObject:
    advertised: JsonObject = {"logging": {}, **capabilities}
    for name, _ in eras.LIST_CHANGES.values():
        if name in advertised:  # an edit to the manifest can change any list
            advertised[name] = {**advertised[name], "listChanged": True}
    extensions: JsonObject = {}
    for each in catalogs:
        extensions.update(each.definitions.capabilities.get("extensions", {}))
    if extensions:
        advertised["extensions"] = extensions
    return advertised

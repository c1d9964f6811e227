"""What the gateway says of itself when a client opens a route."""

from toolscore.manifest.settings import server_prefix
from toolscore.protocol import eras
from toolscore.protocol.calls import Description
from toolscore.protocol.messages import JsonObject
from toolscore.registry.shelf import Shelf

_ALL_CAPABILITIES: JsonObject = {
    "tools": {},
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
}


def describe_all(shelves: list[Shelf]) -> Description:
    notes = [
        f"## The {server_prefix(each.server.label)}_* tools\n\n{each.instructions}"
        for each in shelves
        if each.instructions
    ]
    return Description(_advertised(_ALL_CAPABILITIES, shelves), eras.OUR_INFO, "\n\n".join(notes) or None)


def describe_one(shelf: Shelf) -> Description:
    if (offer := shelf.server.listing.offer) is None:  # it may yet turn out to have anything
        return describe_all([])
    info = {**eras.OUR_INFO, "name": shelf.server.label, **offer.server_info}
    capabilities = {"tools": {}, **offer.capabilities} if offer.tools else offer.capabilities
    return Description(_advertised(capabilities, [shelf]), info, shelf.instructions)


def _advertised(capabilities: JsonObject, shelves: list[Shelf]) -> JsonObject:
    """Any list can change here, since the manifest can."""
    advertised: JsonObject = {"logging": {}, **capabilities}
    for name, _ in eras.LIST_CHANGES.values():
        if name in advertised:
            advertised[name] = {**advertised[name], "listChanged": True}
    if extensions := {
        key: value for each in shelves for key, value in each.offer.capabilities.get("extensions", {}).items()
    }:
        advertised["extensions"] = extensions
    return advertised

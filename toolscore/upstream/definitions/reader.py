"""Asking a server what it offers, and remembering the answer in the home."""

import json

import msgspec

from toolscore.common.redaction import MASK
from toolscore.manifest.clients.translation import map_text
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol.client.client import Client, relayed_extensions
from toolscore.protocol.client.lists import read_list
from toolscore.protocol.client.transport import ServerFault, TimedOut
from toolscore.protocol.messages import METHOD_NOT_FOUND, JsonObject, RpcError

_OPTIONAL_LIST_SECONDS = 10.0  # for prompts and templates, whose silence should not cost a server its tools
_PROSE = ("description", "title")
_RELAYED = {"tools": (), "prompts": (), "resources": ("subscribe",), "completions": (), "logging": ()}


async def read_definitions(client: Client, entry: ServerEntry) -> ServerDefinitions:
    description = client.description
    declared = description.capabilities

    async def optional_list(method: str, capability: str) -> list[JsonObject]:
        # A server that declares nothing at all is still asked for tools: some forget to.
        if capability not in declared and (declared or capability != "tools"):
            return []
        timeout = entry.settings.start_timeout
        try:
            return await read_list(
                client, method, timeout if capability == "tools" else min(timeout, _OPTIONAL_LIST_SECONDS)
            )
        except TimedOut:
            if capability == "tools":
                raise
            return []
        except RpcError as error:
            if capability == "tools" and error.code != METHOD_NOT_FOUND:
                raise ServerFault(f"could not list its tools: {error.message}") from None
            return []

    capabilities = {
        name: {flag: True for flag in flags if declared[name].get(flag)}
        for name, flags in _RELAYED.items()
        if name in declared
    }
    if extensions := relayed_extensions(declared):
        capabilities["extensions"] = extensions
    return ServerDefinitions(
        entry.fingerprint,
        {} if entry.is_first_party else description.info,  # ours would put our own version in every lock
        description.instructions,
        capabilities,
        await optional_list("tools/list", "tools"),
        await optional_list("prompts/list", "prompts"),
        await optional_list("resources/templates/list", "resources"),
    )


def without_secrets(definitions: ServerDefinitions, entry: ServerEntry) -> ServerDefinitions:
    """For writing down: a server may quote its key in a description."""
    plain = json.loads(msgspec.json.encode(definitions))
    return msgspec.convert({**map_text(plain, entry.redact), "fingerprint": definitions.fingerprint}, ServerDefinitions)


def survives_masking(definitions: ServerDefinitions) -> bool:
    """False if a password such as "postgres" was also part of a name or a schema, which is then no longer true."""

    def is_intact(value: object) -> bool:
        if isinstance(value, dict):
            return all(is_intact(each) for key, each in value.items() if not (key in _PROSE and isinstance(each, str)))
        return all(map(is_intact, value)) if isinstance(value, list) else MASK not in str(value)

    lists = [definitions.tools, definitions.prompts, definitions.resource_templates]
    return MASK.encode() not in msgspec.json.encode(lists) or is_intact(lists)

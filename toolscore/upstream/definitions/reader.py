"""Asking a server for its definitions, and masking the secrets in them."""

import json
from typing import Any

import msgspec

from toolscore.common.redaction import MASK
from toolscore.manifest.clients.translation import map_text
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol import extensions
from toolscore.protocol.calls import Caller
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.lists import read_list
from toolscore.protocol.client.transport import ServerFault, TimedOut
from toolscore.protocol.messages import METHOD_NOT_FOUND, JsonObject, RpcError

_OPTIONAL_LIST_SECONDS = 10.0  # for prompts and templates, whose silence should not cost a server its tools
_PROSE_KEYS = ("description", "title")
_RELAYED_CAPABILITIES = {
    "tools": (),
    "prompts": (),
    "resources": ("subscribe",),
    "completions": (),
    "logging": (),
    "tasks": (),
}


async def read_definitions(client: Client, entry: ServerEntry) -> ServerDefinitions:
    description = client.description
    declared = description.capabilities
    offered = {*declared, *extensions.extensions_in(declared)}
    reader = Caller()
    reader.capabilities = {"extensions": extensions.APPS_OFFER}  # or a server may list its tools without their apps

    async def optional_list(method: str, capability: str) -> list[JsonObject]:
        # A server that declares nothing at all is still asked for tools: some forget to.
        if capability not in offered and (declared or capability != "tools"):
            return []
        timeout = entry.settings.start_timeout
        if capability != "tools":
            timeout = min(timeout, _OPTIONAL_LIST_SECONDS)
        try:
            return await read_list(client, method, timeout, reader)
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
        for name, flags in _RELAYED_CAPABILITIES.items()
        if name in declared
    }
    capabilities |= {name: declared[name] for name in ("extensions", "experimental") if declared.get(name)}
    return ServerDefinitions(
        fingerprint=entry.fingerprint,
        server_info={} if entry.is_first_party else description.info,  # or every lock would have ToolScore's version
        instructions=description.instructions,
        capabilities=capabilities,
        tools=await optional_list("tools/list", "tools"),
        prompts=await optional_list("prompts/list", "prompts"),
        resource_templates=await optional_list("resources/templates/list", "resources"),
        skills=await optional_list("skills/list", extensions.SKILLS),
    )


def with_extensions_of(stateless: ServerDefinitions, handshake: ServerDefinitions) -> ServerDefinitions:
    """A server that speaks both eras may show its extensions only in the stateless one.

    It may also mark tasks only in the other, which would give such a tool two definitions, and so two scores.
    """
    if not (declared := stateless.capabilities.get("extensions")):
        return handshake
    capabilities = {**handshake.capabilities, "extensions": declared}
    tools = handshake.tools
    if extensions.TASKS in declared and "tasks" not in capabilities:
        tools = [{key: value for key, value in tool.items() if key != "execution"} for tool in tools]
    skills = handshake.skills or stateless.skills
    return msgspec.structs.replace(handshake, capabilities=capabilities, tools=tools, skills=skills)


def without_secrets(definitions: ServerDefinitions, entry: ServerEntry) -> ServerDefinitions:
    """A copy that is safe to store, since a server may quote its key in a description."""

    def masked(value: object) -> Any:
        copy = map_text(json.loads(msgspec.json.encode(value)), entry.redact)
        return value if copy == value else copy  # Very many copies would stop every caller when they are freed.

    # The tools go one at a time, because decoding very many at once would hold the GIL for long.
    rest = msgspec.convert(masked(msgspec.structs.replace(definitions, tools=[])), ServerDefinitions)
    return msgspec.structs.replace(rest, fingerprint=definitions.fingerprint, tools=[*map(masked, definitions.tools)])


def survives_masking(definitions: ServerDefinitions) -> bool:
    """False if masking changed a name or a schema, as a password such as "postgres" may. They are then unusable."""

    def is_intact(value: object) -> bool:
        if isinstance(value, dict):
            return all(
                is_intact(each) for key, each in value.items() if not (key in _PROSE_KEYS and isinstance(each, str))
            )
        return all(map(is_intact, value)) if isinstance(value, list) else MASK not in str(value)

    lists = [definitions.tools, definitions.prompts, definitions.resource_templates, definitions.skills]
    return MASK.encode() not in msgspec.json.encode(lists) or is_intact(lists)

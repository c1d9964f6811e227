"""One server's part of the catalog: its offer, with the manifest's changes and our names."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import jsonschema_rs
import msgspec

from toolscore.kit.text import did_you_mean
from toolscore.manifest.lock import Offer
from toolscore.manifest.settings import ToolSettings, server_prefix
from toolscore.protocol import stamps
from toolscore.protocol.headers import Mirrors, find_mirrors
from toolscore.protocol.messages import JsonObject
from toolscore.registry.names import cleaned, exposed_names
from toolscore.registry.schemas import Unusable, check_references, compile_validator, mend_input
from toolscore.upstream.pinning import WITHHELD
from toolscore.upstream.server import Server

_AS_OFFERED = ToolSettings()


@dataclass(eq=False)
class Tool:
    server: Server
    original: str  # what its server calls it
    name: str  # on /mcp; `definition` has its name on /mcp/<server>
    definition: JsonObject
    timeout: float | None = None
    mirrors: Mirrors = ()
    repairs: list[str] = field(default_factory=list)
    withheld: str | None = None  # the reason, if it is
    fallbacks: list[str] = field(default_factory=list)
    wraps_result: bool = False  # as {"result": value}, which SDKs do to whatever is not an object

    @property
    def full_name(self) -> str:
        """For the admin, who sees every agent's own tools side by side."""
        return f"{self.name}@{agent}" if (agent := self.server.entry.private_to) else self.name

    @cached_property
    def version(self) -> str:
        """What its score is kept under. Secrets are masked, as they are when it comes from the lock."""
        text = msgspec.json.encode([self.server.name, self.definition], order="sorted").decode()
        return hashlib.sha256(self.server.entry.redact(text).encode()).hexdigest()[:32]

    @cached_property
    def spellings(self) -> frozenset[str]:
        """Its name, and what that would be if it were neither renamed nor shortened."""
        prefix, own_names = server_prefix(self.server.label), (self.original, self.definition["name"])
        return frozenset({self.name, *(f"{prefix}_{each}" for own in own_names for each in (own, cleaned(own)))})

    @property
    def is_repeatable(self) -> bool:
        hints = self.definition.get("annotations", {})
        return hints.get("readOnlyHint") is True or hints.get("idempotentHint") is True

    @cached_property
    def validator(self) -> "jsonschema_rs.Validator | None":
        wanted = self.server.entry.settings.validate_arguments or self.server.is_inner
        return compile_validator(self.definition["inputSchema"]) if wanted else None


class Table(dict[str, Tool]):
    """Tools by name. It is replaced when they change, so what follows from one can be kept under it, as a weak key."""

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # type: ignore[assignment]


@dataclass(frozen=True)
class Prompt:
    server: Server
    name: str
    definition: JsonObject


def basis_of(server: Server, longest_name: int) -> tuple[object, ...]:
    return server.listing.offer, server.listing.pinned, server.entry.settings, server.entry.added, longest_name


class Shelf:
    def __init__(self, server: Server, longest_name: int) -> None:
        self.server = server
        self.offer = server.listing.offer or Offer("")
        self.built_from = basis_of(server, longest_name)
        pinned = server.listing.pinned  # a server's instructions reach the model too
        self.instructions = (
            pinned if pinned and pinned.fingerprint == server.entry.fingerprint else self.offer
        ).instructions
        self.misfits: list[str] = []  # where the manifest and the offer disagree
        self.tools = Table()  # by their names on /mcp/<server>, as are the prompts
        wanted = self._wanted_tools()
        for own_name, name in exposed_names(server.label, list(wanted), longest_name).items():
            self.tools[own_name] = self._tool(wanted[own_name], own_name, server.fixed_names.get(own_name, name))
        prompts = {each["name"]: each for each in self.offer.prompts if isinstance(each.get("name"), str)}
        self.prompts = {
            own_name: Prompt(server, name, prompts[own_name])
            for own_name, name in exposed_names(server.label, list(prompts), longest_name).items()
        }

    @property
    def listed(self) -> list[Tool]:
        """Those that /mcp has."""
        implied = self.server.entry.implied
        return [tool for tool in self.tools.values() if implied is None or tool.original in implied]

    @property
    def warnings(self) -> list[str]:
        withheld = [
            f'the tool "{name}" is withheld: {each.withheld}.' for name, each in self.tools.items() if each.withheld
        ]
        return self.misfits + withheld

    def _wanted_tools(self) -> dict[str, JsonObject]:
        settings = self.server.entry.settings
        offered = {each["name"]: each for each in self.offer.tools if isinstance(each.get("name"), str)}
        if self.server.listing.offer:
            self.misfits += [
                f'the manifest names a tool "{name}", which it does not have.{did_you_mean(name, offered)}'
                for name in (*settings.tools, *(settings.only_tools or ()))
                if name not in offered
            ]
        wanted: dict[str, JsonObject] = {}
        for original, definition in offered.items():
            changes = settings.tools.get(original, _AS_OFFERED)
            if changes.disabled or (settings.only_tools is not None and original not in settings.only_tools):
                continue
            other = settings.tools.get(name := changes.name or original, _AS_OFFERED)
            if name != original and name in offered and not (other.disabled or other.name):
                self.misfits.append(f'"{original}" is not renamed: it has a tool "{name}" already.')
                name = original
            wanted[name] = definition
        return wanted

    def _tool(self, offered: JsonObject, own_name: str, name: str) -> Tool:
        changes = self.server.entry.settings.tools.get(offered["name"], _AS_OFFERED)
        definition = {**{key: value for key, value in offered.items() if value is not None}, "name": own_name}
        if isinstance(definition.get("description"), str):
            definition["description"] = self.server.entry.redact(definition["description"])
        if changes.description is not None:
            definition["description"] = changes.description
        tool = Tool(self.server, offered["name"], name, definition, changes.timeout, fallbacks=changes.fallback)
        if isinstance(promised := offered.get("outputSchema"), dict) and isinstance(promised.get("properties"), dict):
            tool.wraps_result = list(promised["properties"]) == ["result"]
        if self.server.entry.settings.max_result_chars:
            definition.pop("outputSchema", None)  # clients would refuse a shortened result, which cannot meet it
        if self.server.entry.is_ours:
            tool.timeout = tool.timeout or definition.get("_meta", {}).get(stamps.TIMEOUT)
        try:
            definition["inputSchema"] = mend_input(offered.get("inputSchema"), tool.repairs)
            tool.mirrors = find_mirrors(definition["inputSchema"])
        except (Unusable, RecursionError) as error:
            tool.withheld = str(error) if isinstance(error, Unusable) else "its schema nests too deeply"
        if offered["name"] in self.server.listing.changes:
            tool.withheld = WITHHELD
        _drop_unusable_parts(tool)
        return tool


def _drop_unusable_parts(tool: Tool) -> None:
    definition = tool.definition
    kinds = {"description": str, "title": str, "annotations": dict, "_meta": dict, "outputSchema": dict}
    for key, kind in kinds.items():
        if not isinstance(definition.get(key, kind()), kind):
            tool.repairs.append(f'its "{key}" was of the wrong type, and was removed')
            del definition[key]
    try:
        check_references(definition.get("outputSchema", {}))
    except (Unusable, RecursionError) as error:
        tool.repairs.append(f"its output schema was removed: {error}")
        del definition["outputSchema"]

"""A tool and a prompt as the gateway serves them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jsonschema_rs
import msgspec

from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject
from toolscore.registry.names import cleaned, suggests_reading
from toolscore.registry.schemas import compile_validator, properties_of
from toolscore.upstream.server import Server
from toolscore.upstream.traits import ORDINARY_TOOL, ToolTraits

MANY_TOOLS = 500  # work on more than so many is kept off the event loop
_OTHER_SOURCES_OF_NAMES = {"$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties", "dependentSchemas"}


@dataclass(eq=False)
class Tool:
    """One tool of one server, with the manifest's overrides applied."""

    server: Server
    upstream_name: str  # what its server calls it
    name: str  # on /mcp; `definition` has its name on /mcp/<server>
    definition: JsonObject
    timeout: float | None = None
    param_headers: ParamHeaders = ()
    repairs: list[str] = field(default_factory=list)  # what the gateway corrected in the definition
    withheld: str | None = None  # why agents cannot see or call it, if that is so
    fallbacks: list[str] = field(default_factory=list)
    wraps_result: bool = False  # as {"result": value}, which SDKs do to whatever is not an object
    former_names: dict[str, str] = field(default_factory=dict)  # arguments' names, by others that calls may use
    needs_task: bool = False  # its server runs it only as an MCP task
    may_be_task: bool = False
    app_uri: str | None = None  # of the MCP App that shows its results
    is_for_apps: bool = True  # its server's apps may call it
    is_for_model: bool = True
    traits: ToolTraits = ORDINARY_TOOL

    @property
    def is_shown_to_model(self) -> bool:
        return self.is_for_model and not self.withheld

    @property
    def full_name(self) -> str:
        """Its name for the admin, who sees every agent's private tools side by side."""
        agent = self.server.entry.private_to
        return f"{self.name}@{agent}" if agent else self.name

    @cached_property
    def version(self) -> str:
        """A hash of the definition, under which its score is kept. Secrets are masked, as they are in the lock file."""
        text = msgspec.json.encode([self.server.name, self.definition], order="sorted").decode()
        return hashlib.sha256(self.server.entry.redact(text).encode()).hexdigest()[:32]

    @cached_property
    def aliases(self) -> frozenset[str]:
        """Its name, and the names that it would have if it were not renamed or shortened."""
        prefix = server_prefix(self.server.label)
        names = {self.name}
        for own_name in (self.upstream_name, self.definition["name"]):
            names |= {f"{prefix}_{own_name}", f"{prefix}_{cleaned(own_name)}"}
        return frozenset(names)

    @cached_property
    def argument_names(self) -> frozenset[str] | None:
        """None if its schema provides for names that it does not list."""
        schema = self.definition["inputSchema"]
        if schema.get("additionalProperties") or schema.keys() & _OTHER_SOURCES_OF_NAMES:
            return None
        if schema.get("additionalProperties") is not False and not properties_of(schema):
            return None
        return frozenset(properties_of(schema))

    @property
    def is_read_only(self) -> bool:
        return self.definition.get("annotations", {}).get("readOnlyHint") is True

    @property
    def seems_read_only(self) -> bool:
        """Many servers do not say, so the name counts too. This is a guess, which is good only for advice."""
        return self.is_read_only or suggests_reading(self.upstream_name)

    @property
    def is_repeatable(self) -> bool:
        return self.is_read_only or self.definition.get("annotations", {}).get("idempotentHint") is True

    @cached_property
    def validator(self) -> "jsonschema_rs.Validator | None":
        wanted = self.server.entry.settings.validate_arguments or self.server.is_in_process
        schema = self.definition["inputSchema"]
        if self.server.entry.settings.has_generated_tools:  # It judges unlisted arguments itself.
            schema = {**schema, "additionalProperties": True}
        return compile_validator(schema) if wanted else None


class ListedTools(NamedTuple):
    """The tools that one server lists on /mcp."""

    server: Server
    tools: dict[str, Tool]  # by their names on /mcp
    are_prefixed: bool  # each name on /mcp begins with the server's prefix, which a shortened one may not


class ToolMap(dict[str, Tool]):
    """Tools by name. A change makes a new map, and maps compare by identity, so one can be the weak key of a cache."""

    parts: Sequence[ListedTools] = ()  # what it was made from, if known. A policy can skip a whole part at once.

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__  # type: ignore[assignment]

    @cached_property
    def names_served(self) -> list[str]:
        return [name for name, tool in self.items() if not tool.withheld]

    @cached_property
    def names_for_model(self) -> list[str]:
        return [name for name, tool in self.items() if tool.is_for_model and not tool.withheld]


@dataclass(frozen=True)
class Prompt:
    """One prompt of one server. `name` is its name on /mcp."""

    server: Server
    name: str
    definition: JsonObject

"""One server's part of the catalog."""

from functools import cached_property

from toolscore.common.text import did_you_mean
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.schema.server import ToolSettings, server_prefix
from toolscore.protocol import extensions, meta_keys
from toolscore.protocol.headers import find_param_headers
from toolscore.protocol.messages import JsonObject
from toolscore.registry.app_metadata import app_uri_in, is_visible_to
from toolscore.registry.names import exposed_names
from toolscore.registry.schemas import UnusableSchema, check_references, repair_input_schema
from toolscore.registry.skill import Skill, folder_of
from toolscore.registry.tool import ListedTools, Prompt, Tool, ToolMap
from toolscore.upstream.definitions.pins import WITHHELD_REASON, served_tools
from toolscore.upstream.server import Server
from toolscore.upstream.traits import ORDINARY_TOOL

_NO_OVERRIDES = ToolSettings()


def build_inputs(server: Server, max_name_length: int) -> tuple[object, ...]:
    """All that a `ServerCatalog` is built from. While these stay the same, it need not be built again."""
    return (
        server.listing.definitions,
        server.listing.pinned,
        server.entry.settings,
        server.entry.addition,
        server.checks_param_headers,
        max_name_length,
    )


class ServerCatalog:
    """One server's tools and prompts, with the manifest's overrides applied and the names that agents see."""

    def __init__(self, server: Server, max_name_length: int, *, is_pending: bool = False) -> None:
        """One that `is_pending` is empty, and stands in for one that a thread is building."""
        self.server = server
        self.is_pending = is_pending
        self.built_from = () if is_pending else build_inputs(server, max_name_length)
        self.definitions = server.listing.definitions or ServerDefinitions("")
        if is_pending:
            self.definitions = ServerDefinitions("", capabilities=self.definitions.capabilities)
        pinned = server.listing.pinned
        is_pinned = pinned and pinned.fingerprint == server.entry.fingerprint
        # Instructions reach the model too, so a server cannot change the pinned ones.
        self.instructions = pinned.instructions if pinned and is_pinned else self.definitions.instructions
        if server.entry.is_per_agent and self.instructions != self.definitions.instructions:
            self.instructions = None  # the pinned ones came from somebody else's credential
        self.mismatches: list[str] = []  # where the manifest and the server disagree
        self.tools = ToolMap()  # by their names on /mcp/<server>, as are the prompts
        wanted = {} if is_pending else self._wanted_tools()
        for own_name, name in exposed_names(server.label, list(wanted), max_name_length).items():
            self.tools[own_name] = self._tool(wanted[own_name], own_name, server.fixed_names.get(own_name, name))
        prefix = f"{server_prefix(server.label)}_"
        are_prefixed = all(tool.name.startswith(prefix) for tool in self.tools.values())
        self.tools.parts = [ListedTools(server, {tool.name: tool for tool in self.listed}, are_prefixed)]
        prompts = {each["name"]: each for each in self.definitions.prompts if isinstance(each.get("name"), str)}
        self.prompts = {
            own_name: Prompt(server, name, prompts[own_name])
            for own_name, name in exposed_names(server.label, list(prompts), max_name_length).items()
        }
        self.app_uris = frozenset(tool.app_uri for tool in self.tools.values() if tool.app_uri)
        skills = [Skill(server, entry) for entry in self.definitions.skills if isinstance(entry.get("uri"), str)]
        self.skill_folders = tuple(folder_of(each.uri) for each in skills)
        self.skills = [each for each in skills if each.uri not in server.listing.changes]
        self._withheld_skills = [each.uri for each in skills if each.uri in server.listing.changes]

    def declares(self, capability_or_extension: str) -> bool:
        capabilities = self.definitions.capabilities
        return capability_or_extension in {*capabilities, *extensions.extensions_in(capabilities)}

    def extension(self, name: str) -> JsonObject | None:
        """The settings of an extension, if the server declares it."""
        settings = extensions.extensions_in(self.definitions.capabilities).get(name)
        return settings if isinstance(settings, dict) else None

    @cached_property
    def listed(self) -> list[Tool]:
        """The tools that are listed on /mcp."""
        implied = self.server.entry.implied
        return [tool for tool in self.tools.values() if implied is None or tool.upstream_name in implied]

    @cached_property
    def with_fallbacks(self) -> dict[str, Tool]:
        return {name: tool for name, tool in self.tools.items() if tool.fallbacks}

    @cached_property
    def visible_tools(self) -> tuple[list[str], list[JsonObject]]:
        """The names on /mcp and the definitions. Clients are told when these change."""
        served = [self.tools[name] for name in self.tools.names_served]
        return [each.name for each in served], [each.definition for each in served]

    def fill_caches(self) -> None:
        """Work out now, in a thread, what the event loop would otherwise have to for every tool."""
        _ = self.warnings, self.with_fallbacks, self.visible_tools
        for tool in self.tools.values():
            _ = tool.version

    @cached_property
    def warnings(self) -> list[str]:
        withheld = [
            f'the tool "{name}" is withheld: {each.withheld}.' for name, each in self.tools.items() if each.withheld
        ]
        withheld += [f"the skill {uri} is withheld: {WITHHELD_REASON}." for uri in self._withheld_skills]
        return self.mismatches + withheld

    def _wanted_tools(self) -> dict[str, JsonObject]:
        settings = self.server.entry.settings
        served = served_tools(self.definitions, self.server.listing.pinned, self.server.entry)
        offered = {each["name"]: each for each in served if isinstance(each.get("name"), str)}
        if self.server.listing.is_placeholder:
            return offered
        if self.server.listing.definitions and not self.server.entry.is_per_agent:  # whose lists differ by agent
            self.mismatches += [
                f'the manifest names a tool "{name}", which it does not have.{did_you_mean(name, offered)}'
                for name in (*settings.tools, *(settings.only_tools or ()))
                if name not in offered
            ]
        wanted: dict[str, JsonObject] = {}
        for original, definition in offered.items():
            overrides = settings.tools.get(original, _NO_OVERRIDES)
            if overrides.disabled or (settings.only_tools is not None and original not in settings.only_tools):
                continue
            if original in settings.unconfigured_tools:
                continue
            name = overrides.name or original
            other = settings.tools.get(name, _NO_OVERRIDES)
            if name != original and name in offered and not (other.disabled or other.name):
                self.mismatches.append(f'"{original}" is not renamed: it has a tool "{name}" already.')
                name = original
            wanted[name] = definition
        return wanted

    def _tool(self, offered: JsonObject, own_name: str, name: str) -> Tool:
        overrides = self.server.entry.settings.tools.get(offered["name"], _NO_OVERRIDES)
        definition = {**{key: value for key, value in offered.items() if value is not None}, "name": own_name}
        if isinstance(definition.get("description"), str):
            definition["description"] = self.server.entry.redact(definition["description"])
        if overrides.description is not None:
            definition["description"] = overrides.description
        tool = Tool(self.server, offered["name"], name, definition, overrides.timeout, fallbacks=overrides.fallback)
        tool.traits = self.server.tool_traits.get(tool.upstream_name, ORDINARY_TOOL)
        support = extensions.task_support(offered)
        has_extension = self.declares(extensions.TASKS)
        # With the extension the server decides, so it is first called as its client would call it.
        tool.needs_task = support == "required" and not has_extension
        tool.may_be_task = has_extension or support in ("optional", "required")
        if isinstance(promised := offered.get("outputSchema"), dict) and isinstance(promised.get("properties"), dict):
            tool.wraps_result = list(promised["properties"]) == ["result"]
        if self.server.entry.settings.max_result_chars or self.server.entry.settings.redact:
            definition.pop("outputSchema", None)  # clients would refuse a shortened or redacted result that breaks it
        if self.server.entry.settings.has_generated_tools:
            tool.former_names = definition.pop("_meta", {}).get(meta_keys.FORMER_NAMES, {})
        if self.server.entry.is_first_party:
            tool.timeout = tool.timeout or definition.get("_meta", {}).get(meta_keys.TIMEOUT)
        try:
            definition["inputSchema"] = repair_input_schema(
                offered.get("inputSchema"), tool.repairs, needs_valid_headers=self.server.checks_param_headers
            )
            tool.param_headers = find_param_headers(definition["inputSchema"])
        except (UnusableSchema, RecursionError) as error:
            tool.withheld = str(error) if isinstance(error, UnusableSchema) else "its schema nests too deeply"
        if offered["name"] in self.server.listing.changes:
            tool.withheld = WITHHELD_REASON
        _drop_unusable_parts(tool)
        tool.app_uri = app_uri_in(definition)
        tool.is_for_apps, tool.is_for_model = is_visible_to(definition, "app"), is_visible_to(definition, "model")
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
    except (UnusableSchema, RecursionError) as error:
        tool.repairs.append(f"its output schema was removed: {error}")
        del definition["outputSchema"]

"""Validating a section of a manifest, with complaints that a person can act on."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from toolscore.common.text import nearest
from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.agents import AgentSettings, ApprovalSettings, JwtSettings
from toolscore.manifest.schema.gateway import RecordSettings
from toolscore.manifest.schema.sandbox import MountSettings
from toolscore.manifest.schema.section import Section
from toolscore.manifest.schema.server import (
    HOST_BUILTINS,
    IN_PROCESS_BUILTINS,
    KINDS,
    CredentialSettings,
    OAuthSettings,
    ServerSettings,
    ToolSettings,
)
from toolscore.manifest.schema.tasks import TaskSettings

S = TypeVar("S", bound=Section)

_EXPECTED = {
    "string_type": "Expected text, in double quotes.",
    "string_too_short": "Cannot be empty.",
    "list_type": 'Expected a list, as in ["-y", "some-server"].',
    "dict_type": 'Expected an object, as in {"NAME": "value"}.',
    "missing": "This key is needed.",
    "string_pattern_mismatch": "Expected an address that starts with http:// or https://.",
    "model_type": "Expected an object.",
    "bool_type": "Expected true or false.",
    "bool_parsing": "Expected true or false.",
    "int_parsing": "Expected a whole number, without a unit.",
    "float_type": "Expected a number.",
    "float_parsing": "Expected a number, without a unit.",
}
_SYNONYMS = {"cmd": "command", "arguments": "args", "environment": "env", "uri": "url", "file": "python"}
_NESTED: dict[str | int, type[Section]] = {
    "tools": ToolSettings,
    "oauth": OAuthSettings,
    "credentials": CredentialSettings,
    "mounts": MountSettings,
    "records": RecordSettings,
    "tasks": TaskSettings,
    "agents": AgentSettings,
    "approvals": ApprovalSettings,
    "jwt": JwtSettings,
}
_ONLY_FOR = {
    "args": ("command", "image", "pypi"),
    "headers": ("url", "openapi"),
    "oauth": ("url",),
    "interpreter": ("python",),
    "options": ("python", "builtin"),
    "sandbox": ("command", "python", "image", "builtin", "pypi"),
    "requirements": ("pypi",),
    **dict.fromkeys(
        ("base_url", "credentials", "tags", "operations", "exclude_tags", "exclude_operations"), ("openapi",)
    ),
}


def validate(section: type[S], data: Any, problems: list[KeyProblem]) -> S | None:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        problems += [(each["loc"], _describe_error(each, section)) for each in error.errors()]
        return None


def likely_meant(key: str, known: list[str]) -> str | None:
    return _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known, cutoff=0.74)


def _describe_error(error: ErrorDetails, section: type[Section]) -> str:
    kind, key = error["type"], error["loc"]
    if kind == "extra_forbidden":
        known = _NESTED.get(key[0], section).keys()
        meant = likely_meant(str(key[-1]), known)
        return f'Unknown key. Did you mean "{meant}"?' if meant else f"Unknown key. Known: {', '.join(known)}."
    if kind.startswith("float_") and str(key[-1]).lower().endswith("timeout"):
        return _EXPECTED[kind].replace("a number", "a number of seconds")
    if kind == "literal_error":
        return f"Expected {error['ctx']['expected']}.".replace("'", '"')
    return _EXPECTED.get(kind) or error["msg"].replace("Input should be", "Expected") + "."


def check_kind(settings: ServerSettings) -> list[KeyProblem]:
    kinds = [kind for kind in KINDS if getattr(settings, kind) is not None]
    if not kinds:
        return [((), 'Says nothing to run. Add "command" (a program), "url" or "python" (a file of tools).')]
    if len(kinds) > 1:
        return [((kinds[1],), f'A server has either "{kinds[0]}" or "{kinds[1]}". Remove one.')]
    problems: list[KeyProblem] = [
        ((to_camel(key),), f'Only a server with "{allowed[0]}" takes this, and this has "{kinds[0]}". Remove it.')
        for key, allowed in _ONLY_FOR.items()
        if getattr(settings, key) and kinds[0] not in allowed
    ]
    if settings.type and (settings.type == "stdio") == (kinds[0] == "url"):
        problems.append((("type",), f'"{settings.type}" does not go with "{kinds[0]}". Remove "type".'))
    if settings.builtin:
        problems += _check_builtin(settings)
    if settings.credentials:
        problems += [(("credentials",), each) for each in _check_credentials(settings.credentials)]
    names = [tool.name for tool in settings.tools.values() if tool.name]
    problems += [
        (("tools", original, "name"), f'Two tools are renamed "{tool.name}". Choose another name for one.')
        for original, tool in settings.tools.items()
        if names.count(tool.name or "") > 1
    ]
    return problems


def _check_credentials(given: CredentialSettings) -> list[str]:
    if sum(each is not None for each in (given.bearer, given.username, given.key)) != 1:
        return ['Expected one of "bearer", "key", or "username" with "password".']
    if given.password is not None and given.username is None:
        return ['"password" goes with "username".']
    if sum(map(bool, (given.header, given.query, given.cookie))) > (given.key is not None):
        return ['One of "header", "query" and "cookie" may say where a "key" goes. Remove the others.']
    return []


def _check_builtin(settings: ServerSettings) -> list[KeyProblem]:
    problems: list[KeyProblem] = []
    if settings.builtin in IN_PROCESS_BUILTINS:
        reason = "This built-in is part of the gateway, and has no process. Remove it."
        return [((key,), reason) for key in ("sandbox", "cwd", "env") if getattr(settings, key)]
    if settings.builtin in HOST_BUILTINS:
        reason = "This built-in is one process on the host, which runs no code of an agent's. Remove it."
        return [((key,), reason) for key in ("sandbox", "cwd") if getattr(settings, key)]
    if settings.sandbox is False:
        problems.append((("sandbox",), "Built-ins always use the sandbox. To do without, launch with --sandbox none."))
    if settings.scope == "shared" and "scope" in settings.model_fields_set:
        problems.append((("scope",), "This built-in runs once for each workspace. Remove it."))
    if settings.cwd:
        problems.append((("cwd",), "This built-in starts in its workspace. Choose that with --workspace-dir."))
    return problems

"""A server's entry with its variables filled in and its paths made absolute: ready to run."""

import hashlib
import io
import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic.alias_generators import to_camel

from toolscore.authoring.source_files import builtins_folder, python_files, source_text
from toolscore.common.redaction import Redactor, is_secret, secrets_within
from toolscore.manifest.errors import KeyPath, KeyProblem
from toolscore.manifest.schema.builtins import read_options
from toolscore.manifest.schema.server import (
    HOST_BUILTINS,
    IDENTIFYING,
    IN_PROCESS_BUILTINS,
    KINDS,
    RESTARTING,
    CredentialSettings,
    ServerSettings,
)
from toolscore.manifest.schema.server_schema import ServerSchema
from toolscore.manifest.schema.validation import validate
from toolscore.manifest.variables import UnresolvedVariable, Variables, describe_missing
from toolscore.protocol.headers import is_header_name

_EXPANDED = (
    "command",
    "args",
    "url",
    "headers",
    "python",
    "interpreter",
    "options",
    "image",
    "cwd",
    "openapi",
    "base_url",
    "pypi",
)
_EMPTY = "Is empty once its variables are filled in."
_NOT_A_HEADER = "Is not a header name. Use letters, digits and hyphens."


@dataclass(frozen=True)
class AdditionInfo:
    """Of a server that an agent created or installed, and that the store keeps."""

    id: str
    agent: str
    label: str
    is_shared: bool = False
    source: str = field(default="", repr=False)  # if it was created


@dataclass(frozen=True)
class ServerEntry:
    name: str
    settings: ServerSettings = field(repr=False)
    folder: Path
    fingerprint: str = ""  # of the entry as written, so it is the same on every machine and holds no secret
    files: frozenset[Path] = frozenset()  # a change to one of these may change the entry
    required_variables: frozenset[str] = frozenset()  # the variables that it cannot do without
    unresolved: tuple[KeyProblem, ...] = ()  # variables and secrets that it names and that are not there
    redact: Redactor = field(default_factory=Redactor)
    writable_folder: Path | None = None  # the folder, writable by agents, that it takes code from
    sandbox_key: str = ""  # describes the sandbox, for a server that has one to itself
    implied: tuple[str, ...] | None = None  # for a server that the manifest does not name: its only tools on /mcp
    document: str = field(default="", repr=False)  # the text of an `openapi` file
    addition: AdditionInfo | None = None

    @property
    def label(self) -> str:
        """What agents know it by. Two agents' own servers may have the same, and so have longer names."""
        return self.addition.label if self.addition else self.name

    @property
    def private_to(self) -> str | None:
        return self.addition.agent if self.addition and not self.addition.is_shared else None

    @property
    def is_installed(self) -> bool:
        """At an agent's request: so it is a stranger's, and gets nothing of the user's."""
        return self.addition is not None and not self.addition.source

    @property
    def kind(self) -> str:
        return next((kind for kind in KINDS if getattr(self.settings, kind) is not None), "replay")

    @property
    def is_first_party(self) -> bool:
        """Written with `@tool`, and served by our own host."""
        return bool(self.settings.python or self.settings.builtin)

    @property
    def in_workspace(self) -> bool:
        return bool(self.settings.sandbox) and self.settings.scope == "workspace"

    @property
    def cwd(self) -> Path:
        return Path(self.settings.cwd or self.folder)

    @property
    def launch_key(self) -> str:
        """Differs between two entries exactly when one cannot stand in for the other without a restart."""
        settings = self.settings.model_dump(include=set(RESTARTING))
        return _digest(
            [settings, str(self.folder), self.fingerprint, self.unresolved, str(self.writable_folder), self.sandbox_key]
        )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def resolve_entry(name: str, written: ServerSettings, variables: Variables, problems: list[KeyProblem]) -> ServerEntry:
    from_file = _read_env_file(written.env_file, variables, problems) if written.env_file else {}
    variables = replace(variables, environment={**os.environ, **from_file})
    unresolved: list[KeyProblem] = []
    own = expand(written.env, ("env",), variables, unresolved)
    # Entries for proxies such as mcp-remote name a variable in "args" and set it in "env".
    variables = replace(variables, environment={**variables.environment, **own})
    values = {key: expand(getattr(written, key), (to_camel(key),), variables, unresolved) for key in _EXPANDED}
    values.update({key: values[key].strip() for key in KINDS if values.get(key)})  # as pasted
    values["env"] = {**from_file, **own}
    for key in ("oauth", "credentials"):
        if section := getattr(written, key):
            filled = {field: expand(each, (key, to_camel(field)), variables, unresolved) for field, each in section}
            values[key] = section.model_copy(update=filled)
    if not problems and not unresolved:
        _anchor_paths(values, variables, problems)
        _check_values(values, problems)
        if written.builtin:
            values["options"] = read_options(written, values["options"], variables, problems)
    named = {**values["env"], **values["headers"], **values["options"]}
    literal = [value for key, value in named.items() if isinstance(value, str) and is_secret(key, value)]
    texts = [*named.values(), *values["args"], values["url"], values["openapi"], values["base_url"]]
    literal += secrets_within([each for each in texts if isinstance(each, str)])
    secrets = [*variables.secrets, *literal, *(value.rpartition(" ")[2] for value in literal)]
    secrets += values["credentials"].secrets if written.credentials else []
    identity = written.model_dump(include=set(IDENTIFYING), exclude_defaults=True)
    if (target := values["python"]) and Path(target).is_absolute() and not problems:
        files = python_files(Path(target))
        variables.files.update([Path(target), *files])
        identity["source"] = [_source_or_nothing(path) for path in files]
    document = ""
    if values["openapi"] and not (is_http_url(values["openapi"]) or problems or unresolved):
        identity["source"] = document = _read_document(variables.path(values["openapi"]), variables, problems)
    if written.builtin:
        identity["source"] = _source_or_nothing(builtins_folder() / written.builtin / "tools.py")
        is_trusted = written.builtin in HOST_BUILTINS + IN_PROCESS_BUILTINS
        values.update(sandbox=not is_trusted, scope="shared" if is_trusted else "workspace")
    return ServerEntry(
        name,
        written.model_copy(update=values),
        variables.folder,
        _digest(identity)[:16],
        frozenset(variables.files),
        frozenset(variables.required - from_file.keys() - {key for key in own if "${" not in written.env[key]}),
        tuple(unresolved),
        Redactor(secrets),
        document=document,
    )


def _read_document(path: Path, variables: Variables, problems: list[KeyProblem]) -> str:
    variables.files.add(path)
    try:
        return variables.read_text(path).text.replace("\r\n", "\n")
    except FileNotFoundError:
        problems.append((("openapi",), describe_missing("file", path)))
    except (OSError, ValueError) as error:
        problems.append((("openapi",), f"{path} cannot be read ({getattr(error, 'strerror', error)})."))
    return ""


def _source_or_nothing(path: Path) -> str:
    try:
        return source_text(path) if path.is_file() else ""
    except (OSError, ValueError):
        return ""  # the server says why, when it starts


def expand(value: Any, key: KeyPath, variables: Variables, problems: list[KeyProblem]) -> Any:
    if isinstance(value, dict):
        return {name: expand(each, (*key, name), variables, problems) for name, each in value.items()}
    if isinstance(value, list):
        return [expand(each, (*key, index), variables, problems) for index, each in enumerate(value)]
    try:
        if isinstance(value, str) and "\0" in (value := variables.expand(value)):
            raise UnresolvedVariable("Holds a NUL character, which no program can be given.")
    except UnresolvedVariable as error:
        problems.append((key, str(error)))
        return ""
    return value


def _read_env_file(written: str, variables: Variables, problems: list[KeyProblem]) -> dict[str, str]:
    from dotenv.parser import parse_stream

    path = variables.path(expand(written, ("envFile",), variables, problems))
    variables.files.add(path)
    try:
        bindings = list(parse_stream(io.StringIO(variables.read_text(path).text)))
    except (OSError, ValueError) as error:
        problems.append((("envFile",), f"{path} cannot be read ({getattr(error, 'strerror', error)})."))
        return {}
    problems += [
        (("envFile",), f"{path}:{each.original.line}: expected NAME=value.") for each in bindings if each.error
    ]
    return {each.key: each.value for each in bindings if each.key and each.value is not None}


def _anchor_paths(values: dict[str, Any], variables: Variables, problems: list[KeyProblem]) -> None:
    for key in ("command", "interpreter"):
        if (program := values[key]) and Path(program).name != program:
            # Other clients look for a relative command in "cwd", so that is tried too.
            places = [variables.path(program), variables.path(str(Path(values["cwd"] or ".") / program))]
            values[key] = str(next(filter(os.path.exists, places), places[0]))
    if values["cwd"]:
        values["cwd"] = str(path := variables.path(values["cwd"]))
        if not os.path.isdir(path):  # noqa: PTH112 (Path's own test raises on a name that is too long)
            problems.append((("cwd",), describe_missing("folder", path)))
    if target := values["python"]:
        path = variables.path(target)
        if os.path.exists(path):  # noqa: PTH110
            values["python"] = str(path)
        elif target.endswith(".py") or not all(map(str.isidentifier, target.split("."))):
            variables.files.add(path)
            problems.append((("python",), describe_missing("file or folder", path)))


def _check_values(values: dict[str, Any], problems: list[KeyProblem]) -> None:
    problems += [((key,), _EMPTY) for key in KINDS if values.get(key) == ""]
    for key, address in (("url", values["url"]), ("baseUrl", values["base_url"])):
        if address and not is_http_url(address):
            problems.append(((key,), "Expected an address that starts with http:// or https://."))
    if values["pypi"] and not re.match(r"[A-Za-z0-9][\w.-]*(\[[\w,. -]*\])? *([=<>~!]|$)", values["pypi"]):
        problems.append((("pypi",), 'Expected a package, as in "some-server==1.2.0".'))
    if given := values.get("credentials"):
        problems += [(("credentials", *key), text) for key, text in _check_credentials(given)]
    for name, value in values["headers"].items():
        if not is_header_name(name):
            problems.append((("headers", name), _NOT_A_HEADER))
        elif not value.strip().replace("\t", " ").isprintable():
            problems.append((("headers", name), "A header's value cannot hold a line break."))
    problems += check_variable_names(values["env"])


def _check_credentials(given: CredentialSettings) -> list[KeyProblem]:
    if not "".join(given.secrets).isprintable():
        return [((), "A credential cannot hold a line break.")]
    if given.header and not is_header_name(given.header):
        return [(("header",), _NOT_A_HEADER)]
    return [((key,), _EMPTY) for key in ("header", "query", "cookie") if getattr(given, key) == ""]


def check_literal_entry(entry: dict[str, Any], schema: ServerSchema) -> list[str]:
    """In an entry that is run as it stands, with no variable filled in."""
    problems: list[KeyProblem] = []
    if settings := validate(ServerSettings, entry, problems):
        _check_values(vars(settings), problems)
    if "\\u0000" in json.dumps(entry):
        problems.append(((), "It holds a NUL character."))
    return [f"{'.'.join(map(str, key))}: {text}".removeprefix(": ") for key, text in problems]


def check_variable_names(env: dict[str, str]) -> list[KeyProblem]:
    return [(("env", name), "Is not a variable's name.") for name in env if not name or {"=", "\0"} & set(name)]


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False

"""Turning a server registry's `server.json` into a manifest entry at a pinned version.

Anyone may have published it, so nothing in it chooses a program, an option of one, or a place on this machine.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from toolscore.common.errors import Failure
from toolscore.common.programs import which
from toolscore.common.redaction import names_a_secret
from toolscore.common.text import did_you_mean, shorten
from toolscore.manifest.schema.server import server_prefix
from toolscore.protocol.messages import JsonObject

if TYPE_CHECKING:
    from packaging.requirements import Requirement  # which would slow every launch

PACKAGE_TYPES = ("npm", "pypi", "oci", "remote")
MAX_LABEL_LENGTH = 24
START_SECONDS = 300  # the first start is a download
_IDENTIFIERS = {
    "npm": r"(@[\w~-][\w.~-]*/)?\w[\w.~-]*",
    "pypi": r"[A-Za-z0-9][\w.-]*",
    "oci": r"[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?",
}
_VERSIONS = {"npm": r"\d+\.\d+\.\d+([-+][\w.+-]+)?", "pypi": r"v?\d[\w.!+-]*", "oci": r"(?!latest$)\w[\w.-]*"}
_PROGRAMS = {"npm": "npx", "oci": "docker"}
_PACKAGE_OPTIONS = ("--from", "--with")  # of uvx
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
_RESERVED_VARIABLES = re.compile(r"PATH|TOOLSCORE_.*|LD_.*|DYLD_.*", re.IGNORECASE)


@dataclass(frozen=True)
class LaunchInput:
    """A value that whoever installs a server may or must give, such as an API key."""

    description: str
    is_required: bool
    is_secret: bool
    choices: tuple[str, ...] = ()

    def describe(self, name: str) -> str:
        return f"{name} ({self.description})" if self.description else name


@dataclass
class _RuntimeSettings:
    """What a package's options for `docker run` or `uvx` add to its entry."""

    variables: dict[str, str] = field(default_factory=dict)
    extras: set[str] = field(default_factory=set)  # of the package itself
    requirements: list[str] = field(default_factory=list)


@dataclass
class LaunchOption:
    """One way to run a published server: one of its packages, or one of its remote addresses."""

    package_type: str
    package: JsonObject
    inputs: dict[str, LaunchInput] = field(default_factory=dict)  # what somebody may or must fill in
    left_out: list[str] = field(default_factory=list)

    def entry(self, values: Mapping[str, str]) -> JsonObject:
        """The manifest entry with these values filled in. An optional input that has no value is left out."""
        fill = _TemplateFiller(self, values)
        package = self.package
        if self.package_type == "remote":
            url = fill.template(str(package.get("url")), package.get("variables"), is_required=True)
            kind = "sse" if package.get("type") == "sse" else "http"
            return _without_empty({"url": url, "type": kind, "headers": fill.named(package.get("headers"))})
        arguments = fill.arguments(package.get("packageArguments"))
        variables = fill.named(package.get("environmentVariables"))
        runtime = self._from_runtime_arguments(fill)
        variables |= runtime.variables
        self.left_out += [f"the variable {name}" for name in variables if _RESERVED_VARIABLES.fullmatch(name)]
        pinned = self._pinned(runtime.extras)
        program = {"npm": {"command": "npx"}, "pypi": {"pypi": pinned}, "oci": {"image": pinned}}[self.package_type]
        if self.package_type == "npm":
            arguments = ["-y", pinned, *arguments]
        kept = {name: value for name, value in variables.items() if not _RESERVED_VARIABLES.fullmatch(name)}
        self.left_out = list(dict.fromkeys(self.left_out))
        settings = {"args": arguments, "requirements": runtime.requirements, "env": kept, "startTimeout": START_SECONDS}
        return _without_empty(program | settings)

    def check_value(self, name: str, value: str) -> str | None:
        """What is wrong with this value for that input, if anything."""
        if (wanted := self.inputs.get(name)) is None:
            known = ", ".join(self.inputs) or "none"
            return f'It takes no value "{shorten(name, 100)}".{did_you_mean(name, self.inputs)} It takes: {known}.'
        if wanted.choices and value not in wanted.choices:
            return f"{name} must be one of: {shorten(', '.join(wanted.choices), 500)}."
        return None

    def _pinned(self, extras: set[str]) -> str:
        name = str(self.package.get("identifier"))
        version = str(self.package.get("version") or "")
        if not re.fullmatch(_IDENTIFIERS[self.package_type], name, re.ASCII):
            raise Failure(f'"{shorten(name, 100)}" is not the name of a package')
        if self.package_type == "oci" and "@" in name:
            return name
        if self.package_type == "oci" and ":" in name.rpartition("/")[2]:
            name, _, version = name.rpartition(":")
        if not re.fullmatch(_VERSIONS[self.package_type], version, re.ASCII):
            raise Failure(f'{name} has no fixed version ("{shorten(version, 40)}")')
        if extras:
            name += f"[{','.join(sorted(extras))}]"
        return name + {"npm": "@", "pypi": "==", "oci": ":"}[self.package_type] + version

    def _from_runtime_arguments(self, fill: "_TemplateFiller") -> _RuntimeSettings:
        """Of the options for `docker run`, `npx` or `uvx`, only those that set a variable or add packages are kept."""
        found = _RuntimeSettings()
        for name, value, about in _runtime_options(self.package.get("runtimeArguments")):
            if self.package_type == "oci" and name in ("-e", "--env") and "=" in value:
                key, _, template = value.partition("=")
                found.variables |= fill.named([{**about, "name": key, "value": template}])
            elif self.package_type == "pypi" and name in _PACKAGE_OPTIONS:
                self._add_packages(name, fill.template(value, about.get("variables")) or value, found)
            elif (name or value) not in (
                "-y",
                "--yes",
                "-i",
                "--rm",
                "run",
                "-e",
                "--env",
                self.package.get("identifier"),
            ):
                self.left_out.append(f"the runtime argument {shorten(name or value, 40)}")
        return found

    def _add_packages(self, option: str, text: str, found: _RuntimeSettings) -> None:
        """The package and the version that run are always those that the registry lists, whatever `--from` says."""
        from packaging.utils import canonicalize_name
        from packaging.version import InvalidVersion, Version

        version = str(self.package.get("version"))
        wanted = _requirement(text.replace("{version}", version))
        if wanted and canonicalize_name(wanted.name) == canonicalize_name(str(self.package.get("identifier"))):
            found.extras |= wanted.extras
            with suppress(InvalidVersion):  # `_pinned` reports that.
                if not wanted.specifier.contains(Version(version), prereleases=True):
                    self.left_out.append(f"the version in {option} {shorten(text, 60)}")
        elif wanted and option == "--with":
            found.requirements.append(str(wanted))
        else:
            self.left_out.append(f"the runtime argument {option} {shorten(text, 60)}")


@dataclass
class _TemplateFiller:
    """Fills values into a package's variables, headers and arguments, and notes each input on the option."""

    option: LaunchOption
    values: Mapping[str, str]

    def named(self, listed: object) -> dict[str, str]:
        filled = {str(each.get("name")): self._value(str(each.get("name")), each) for each in objects_in(listed)}
        return {name: value for name, value in filled.items() if value is not None}

    def arguments(self, listed: object) -> list[str]:
        words = []
        for index, each in enumerate(objects_in(listed), 1):
            flag = str(each.get("name") or "") if each.get("type") == "named" else ""
            value = self._value(flag.lstrip("-") or str(each.get("valueHint") or f"argument{index}"), each)
            if flag and not flag.startswith("-"):
                flag = f"--{flag}"
            if flag and each.get("format") == "boolean" and value is not None:
                words += _boolean_flag(flag, value, each)
            elif value is not None:
                words += [flag, value] if flag else [value]
        return words

    def template(
        self, text: str, variables: object, *, is_required: bool = False, is_secret: bool = False
    ) -> str | None:
        declared = variables if isinstance(variables, dict) else {}
        pieces: list[str | None] = []
        for index, piece in enumerate(_PLACEHOLDER.split(text)):
            is_placeholder = index % 2 == 1
            if not is_placeholder:
                pieces.append(piece)
            elif isinstance(declared.get(piece), dict) or is_secret:
                about = {"isRequired": is_required, "isSecret": is_secret, **(declared.get(piece) or {}), "value": None}
                if is_required:
                    about["isRequired"] = True
                pieces.append(self._value(piece, about))
            else:
                pieces.append(f"{{{piece}}}")
        return None if None in pieces else "".join(map(str, pieces))

    def _value(self, name: str, about: JsonObject) -> str | None:
        is_required = about.get("isRequired") is True
        is_secret = about.get("isSecret") is True
        if about.get("value") is not None:
            return self.template(
                _text(about["value"]), about.get("variables"), is_required=is_required, is_secret=is_secret
            )
        default = about.get("default")
        is_secret = is_secret or ("isSecret" not in about and default is None and names_a_secret(name))
        description = shorten(str(about.get("description") or ""), 300)
        listed = about.get("choices")
        choices = tuple(map(_text, listed)) if isinstance(listed, list) else ()
        if choices:
            description = f"{description} One of: {shorten(', '.join(choices), 300)}.".strip()
        self.option.inputs[name] = LaunchInput(description, is_required and default is None, is_secret, choices)
        return self.values.get(name, None if default is None else _text(default))


def _boolean_flag(flag: str, value: str, about: JsonObject) -> list[str]:
    """A flag that is off by default is a switch, which takes no value and is turned off by leaving it out."""
    if value.lower() == "true":
        return [flag]
    is_switch = about.get("value") is None and _text(about.get("default")).lower() == "false"
    return [] if is_switch and value.lower() == "false" else [flag, value]


def _runtime_options(listed: object) -> Iterator[tuple[str, str, JsonObject]]:
    """The name and the value of each. Publishers also write them as one word, or as two positional arguments."""
    arguments = iter(objects_in(listed))
    while (each := next(arguments, None)) is not None:
        name, value = str(each.get("name") or ""), str(each.get("value") or each.get("default") or "")
        if not name and value.startswith("-"):
            name, value = value, ""
            if name in _PACKAGE_OPTIONS:
                each = next(arguments, {})
                value = str(each.get("value") or "")
        if name.startswith("--") and "=" in name and not value:
            name, _, value = name.partition("=")
        yield name, value, each


def _requirement(text: str) -> "Requirement | None":
    """None for anything but a package of the index, such as an address or a path."""
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        # uvx reads `package@1.0` as a version.
        found = Requirement(re.sub(r"@(?=v?\d[\w.!+]*$)", "==", text.removesuffix("@latest")))
    except InvalidRequirement:
        return None
    is_file = found.name.lower().endswith((".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz"))
    return None if found.url or is_file else found


def _text(value: object) -> str:
    """Publishers write `false` where the format asks for `"false"`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def launch_options(server: JsonObject) -> tuple[list[LaunchOption], list[str]]:
    """The usable options, first those whose program is on this machine, and the reasons why the others are not."""
    found, unusable = [], []
    packages = [(str(each.get("registryType")), each) for each in objects_in(server.get("packages"))]
    for package_type, package in [*packages, *(("remote", each) for each in objects_in(server.get("remotes")))]:
        transport = package.get("transport")
        try:
            if package_type not in PACKAGE_TYPES:
                raise Failure(f"{shorten(package_type, 40)} packages are not supported")
            if package_type != "remote" and isinstance(transport, dict) and transport.get("type", "stdio") != "stdio":
                raise Failure(f"its {package_type} package serves HTTP, and only one that speaks stdio can be started")
            option = LaunchOption(package_type, package)
            option.entry({})  # this finds its inputs, and raises if it cannot be pinned
            found.append(option)
        except Failure as reason:
            unusable.append(str(reason))
    return sorted(found, key=_lacks_program), unusable


def _lacks_program(option: LaunchOption) -> bool:
    return option.package_type in _PROGRAMS and not which(_PROGRAMS[option.package_type])


def choose_launch_option(server: JsonObject, package_type: str | None) -> LaunchOption:
    found, unusable = launch_options(server)
    if chosen := next((each for each in found if package_type in (None, each.package_type)), None):
        return chosen
    others = [f"it comes as {' or '.join(each.package_type for each in found)}"] if found else []
    reasons = "; ".join(unusable + others) or "it lists no package and no address"
    origin = f" from {package_type}" if package_type else ""
    raise Failure(f"{server.get('name')} cannot be installed{origin}: {reasons}.")


def label_for(name: str) -> str:
    """`io.github.ann/weather-mcp` gives `weather`, and `com.acme/mcp` gives `acme`."""
    publisher, _, own = name.rpartition("/")
    words = [word for word in re.split(r"[^a-z0-9]+", own.lower()) if word not in ("", "mcp", "server")]
    return server_prefix("-".join(words) or publisher.rpartition(".")[2] or "server")[:MAX_LABEL_LENGTH].rstrip("-")


def objects_in(listed: object) -> list[JsonObject]:
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _without_empty(entry: JsonObject) -> JsonObject:
    return {key: value for key, value in entry.items() if value}

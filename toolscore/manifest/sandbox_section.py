"""The manifest's `sandbox` section, and the rules about which folders agents may be given."""

import os
import site
import sys
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from toolscore.authoring.source_files import builtins_folder
from toolscore.common.addresses import parse_host_pattern
from toolscore.common.paths import is_within
from toolscore.common.programs import which
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.errors import KeyProblem
from toolscore.manifest.schema.sandbox import IMAGE_BACKENDS, MountSettings, SandboxSettings
from toolscore.manifest.schema.validation import EMPTY_AFTER_EXPANSION, check_variable_names, validate
from toolscore.manifest.trust import WritablePathTrust
from toolscore.manifest.variables import Variables, describe_missing, expand

_RESERVED_TARGETS = ("/", "/workspace", "/home", "/home/sandbox", "/tmp", "/proc", "/dev", "/usr", "/etc")
_SYSTEM_FOLDERS = ("usr", "etc", "bin", "sbin", "lib", "proc", "sys", "dev")  # where no new entry can be made


def read_sandbox(
    written: Any, earlier: SandboxSettings, variables: Variables, trust: WritablePathTrust, problems: list[KeyProblem]
) -> SandboxSettings:
    """The `earlier` settings, with the keys that this file gives replaced. If any of those is wrong, none is."""
    found: list[KeyProblem] = []
    own = validate(SandboxSettings, expand(written, (), variables, found), found)
    if own and not found:
        changes = {name: getattr(own, name) for name in own.model_fields_set}
        if own.python:
            changes["python"] = _find_python(own, changes.get("backend", earlier.backend), variables, found)
        if own.mounts:
            changes["mounts"] = _resolve_mounts(own.mounts, variables, trust, found)
        found += check_variable_names(own.env)
        found += [
            (("allowHosts", index), 'Expected a host and port, as in "db.internal:5432" or "*.example.com:443".')
            for index, each in enumerate(own.allow_hosts)
            if not parse_host_pattern(each)
        ]
        if not found:
            return earlier.model_copy(update=changes)
    problems += [(("sandbox", *key), text) for key, text in found]
    return earlier


def with_mounts(
    entry: ServerEntry, variables: Variables, trust: WritablePathTrust, problems: list[KeyProblem]
) -> ServerEntry:
    """The entry with its own "mounts", which follow the same rules as the section's."""
    if not entry.settings.mounts:
        return entry
    variables = replace(variables, environment={**variables.environment, **entry.settings.env}, required=set())
    unresolved: list[KeyProblem] = []
    written = expand(entry.settings.mounts, ("mounts",), variables, unresolved)
    return replace(
        entry,
        mounts=() if unresolved else tuple(_resolve_mounts(written, variables, trust, problems)),
        unresolved=(*entry.unresolved, *unresolved),
        required_variables=entry.required_variables | (variables.required - entry.settings.env.keys()),
        files=entry.files | variables.files,
    )


def writable_folders(project: Path | None, settings: SandboxSettings) -> list[Path]:
    return [*filter(None, [project]), *(Path(each.source) for each in settings.mounts if each.writable)]


def why_not_writable(folder: Path, home: Path) -> str | None:
    """Why agents must not be able to write to this folder, or None if they may."""
    if is_within(Path.home().resolve(), folder):
        return "it holds your home folder"
    if is_within(home.resolve(), folder) or is_within(folder, home.resolve()):
        return f"it overlaps ToolScore's home ({home})"
    installed: list[str | Path] = [Path(__file__).parents[1], builtins_folder(), Path(sys.executable).parent]
    installed += [Path(os.__file__).parent, *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        installed.append(site.getusersitepackages())
    # `sys.path` has what PYTHONPATH or an editable install adds. An optional import would find a module planted there.
    for part in (*installed, *sys.path):
        real = Path(part).resolve()
        if is_within(real, folder) or (part in installed and is_within(folder, real)):
            return f"it overlaps the Python environment that ToolScore runs from ({real})"
    return None


def _find_python(own: SandboxSettings, backend: str, variables: Variables, problems: list[KeyProblem]) -> str:
    written = own.python or ""
    if backend in IMAGE_BACKENDS:
        return written  # it is a path inside the image
    path = Path(which(written) or written) if Path(written).name == written else variables.path(written)
    if not path.is_absolute() or os.path.isdir(path):  # noqa: PTH112
        path = variables.path(written) / "bin" / "python"
    if not os.path.isfile(path):  # noqa: PTH113
        problems.append((("python",), describe_missing("Python", path)))
    return str(path)


def _resolve_mounts(
    mounts: list[MountSettings], variables: Variables, trust: WritablePathTrust, problems: list[KeyProblem]
) -> list[MountSettings]:
    resolved = []
    for index, mount in enumerate(mounts):
        written = variables.path(mount.source)
        target = PurePosixPath("/workspace", mount.target or written.as_posix())
        if not mount.source:  # as a path, this would be the manifest's own folder
            problem: str | None = EMPTY_AFTER_EXPANSION
        elif not os.path.exists(written):  # noqa: PTH110
            problem = describe_missing("file or folder", written)
        else:
            problem = why_not_mountable(written, target, trust, writable=mount.writable)
        if problem:
            problems.append((("mounts", index), problem))
        resolved.append(MountSettings(source=os.path.realpath(written), target=str(target), writable=mount.writable))
    return resolved


def why_not_mountable(path: Path, target: PurePosixPath, trust: WritablePathTrust, *, writable: bool) -> str | None:
    source = Path(os.path.realpath(path))
    if (folder := trust.folder_of(path)) and not is_within(source, folder):
        return f"Leads to {source} by a link in {folder}, where agents can write. If you mean it, write that path."
    if is_within(source, trust.home.resolve()):
        return "Is in ToolScore's home, which no sandbox may see."
    if writable and (reason := why_not_writable(source, trust.home)):
        return f"Cannot be writable: {reason}. Mount a narrower folder."
    if ".." in target.parts or str(target) in _RESERVED_TARGETS or _is_new_in_system_folder(target):
        return f'Cannot be put at {target}. Give it a "target" of its own, such as "/data".'
    return None


def _is_new_in_system_folder(target: PurePosixPath) -> bool:
    return target.parts[1] in _SYSTEM_FOLDERS and not os.path.exists(target)  # noqa: PTH110

"""What a sandbox is made from, whichever back end makes it."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolscore.authoring.source_files import neighbours_imported
from toolscore.common.addresses import parse_host_pattern
from toolscore.common.chromium import find_chromium
from toolscore.common.egress.rules import EgressRules
from toolscore.common.paths import is_within
from toolscore.common.ranking.model_files import model_folder
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.loader import Manifest
from toolscore.manifest.placement import existing_path, search_path_of
from toolscore.manifest.schema.sandbox import PodSettings
from toolscore.manifest.schema.server import ProgramSettings
from toolscore.manifest.trust import WritablePathTrust
from toolscore.sandbox.installations import installation_of
from toolscore.sandbox.mounts import MODEL, Mount
from toolscore.sandbox.package_indexes import PackageIndexes


@dataclass(frozen=True)
class SandboxSpec:
    """The same for all of a gateway's workspaces."""

    backend: str = "auto"
    image: str = ""
    python: str | None = None
    memory_mb: int = 0
    max_processes: int = 0
    user_mounts: tuple[Mount, ...] = ()  # the user's own mounts
    file_mounts: tuple[Mount, ...] = ()  # what servers and package managers need
    program_mounts: tuple[Mount, ...] = ()  # of use only where the sandbox shares the host's system
    model: Path | None = None
    chromium: str | None = None  # the host's
    hidden_paths: tuple[Path, ...] = ()
    inherited_environment: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    pod: PodSettings = field(default_factory=PodSettings)
    # A change to the fields below does not restart a running sandbox.
    idle_timeout: float = field(default=0, compare=False)
    work_timeout: float = field(default=0, compare=False)
    has_project: bool = field(default=False, compare=False)  # the default workspace is a folder of the user's


def masked_paths(spec: SandboxSpec, mounts: Iterable[Mount]) -> list[str]:
    """Where a folder that must stay hidden would show through a mount of one around it."""
    return [each.target_of(path) for each in mounts for path in spec.hidden_paths if is_within(path, each.source)]


def egress_rules(manifest: Manifest, indexes: PackageIndexes) -> EgressRules:
    allowed = tuple(filter(None, map(parse_host_pattern, manifest.sandbox.allow_hosts)))
    return EgressRules(manifest.sandbox.network, allowed, tuple(indexes.hosts))


def workspace_spec(manifest: Manifest, indexes: PackageIndexes, *, with_servers: bool = True) -> SandboxSpec:
    settings, exposure = manifest.sandbox, manifest.trust
    spec = SandboxSpec(
        settings.backend,
        settings.image,
        settings.python,
        settings.memory_mb,
        settings.max_processes,
        user_mounts=tuple(Mount(Path(each.source), each.target or "", each.writable) for each in settings.mounts),
        file_mounts=_read_only(indexes.paths, exposure),
        program_mounts=_read_only(installation_of(Path(settings.python)) if settings.python else [], exposure),
        hidden_paths=(exposure.home.resolve(),),
        inherited_environment={
            **indexes.environment,
            **{name: os.environ[name] for name in ("TZ",) if name in os.environ},
        },
        environment=settings.env,
        pod=PodSettings.model_construct(**{name: getattr(settings, name) for name in PodSettings.model_fields}),
        idle_timeout=settings.idle_timeout,
        work_timeout=settings.work_timeout,
        has_project=manifest.project is not None,
    )
    if with_servers:
        spec = _with_builtins(spec, manifest)
    for entry in manifest.servers.values():
        if with_servers and entry.in_workspace and not entry.settings.disabled:
            spec = with_server(spec, entry, exposure)
    return spec


def server_spec(manifest: Manifest, indexes: PackageIndexes, entry: ServerEntry) -> SandboxSpec:
    """For a sandbox that it has to itself."""
    spec = with_server(workspace_spec(manifest, indexes, with_servers=False), entry, manifest.trust)
    return replace(spec, user_mounts=(), environment={}) if entry.is_installed else spec


def _with_builtins(spec: SandboxSpec, manifest: Manifest) -> SandboxSpec:
    if "files" in manifest.builtins:
        model = model_folder()
        mounts = [each._replace(target=MODEL) for each in _read_only([model], manifest.trust)]
        spec = replace(spec, model=model, file_mounts=(*spec.file_mounts, *mounts))
    search_path = manifest.trust.search_path(os.environ.get("PATH", os.defpath))
    if "browser" in manifest.builtins and (chromium := find_chromium(search_path)):
        folder = Path(chromium).parent
        own = [folder if (folder / "resources.pak").exists() else Path(chromium)]
        spec = replace(spec, chromium=chromium, program_mounts=spec.program_mounts + _read_only(own, manifest.trust))
    return spec


def with_server(spec: SandboxSpec, entry: ServerEntry, exposure: WritablePathTrust) -> SandboxSpec:
    """Add a server's program, the files that its entry names, and its `cwd`: all read-only."""
    settings = entry.settings
    if not isinstance(settings, ProgramSettings):
        return spec
    named = [path for word in settings.arguments if (path := existing_path(entry, word)) and path.is_file()]
    named += [Path(each) for each in (settings.python_target, settings.cwd) if each and Path(each).is_absolute()]
    named += [each for path in named if path.suffix == ".py" for each in neighbours_imported(path)]
    programs = []
    if program := host_program(entry):
        programs = installation_of(program, search_path(entry))
        is_apart = not any(is_within(program, each) for each in programs)
        (named if is_apart and settings.is_command_line and Path(settings.target).is_absolute() else programs).append(
            program
        )
    modules = [[each for each in path.parents if each.name == "node_modules"][-1:] for path in named]
    files = _read_only([*named, *(each for found in modules for each in found)], exposure)
    if entry.writable_folder and not entry.in_workspace:  # it has a sandbox to itself, and keeps the folder that it had
        files = tuple(each for each in files if not is_within(each.source, entry.writable_folder))
        files += (Mount.in_place(folder, writable=True),) if (folder := _own_folder(entry, exposure)) else ()
    return replace(
        spec, file_mounts=spec.file_mounts + files, program_mounts=spec.program_mounts + _read_only(programs, exposure)
    )


def search_path(entry: ServerEntry) -> str:
    """Less the shims of version managers, which need the user's home."""
    places = search_path_of(entry.settings).split(os.pathsep)
    return os.pathsep.join(each for each in places if Path(each).name != "shims")


def host_program(entry: ServerEntry) -> Path | None:
    name = entry.settings.executable if isinstance(entry.settings, ProgramSettings) else None
    found = name and shutil.which(name, path=search_path(entry))
    return Path(found).absolute() if found else None


def _own_folder(entry: ServerEntry, exposure: WritablePathTrust) -> Path | None:
    return (
        None
        if entry.writable_folder is None or is_within(entry.writable_folder, exposure.home.resolve())
        else entry.writable_folder
    )


def _read_only(paths: Iterable[Path], exposure: WritablePathTrust) -> tuple[Mount, ...]:
    """Less those that a planted link leads away from, and those that would show all of the user's home."""
    mounts = []
    for path in dict.fromkeys(paths):
        mount, folder = Mount.in_place(path), exposure.folder_of(path)
        if (folder is None or is_within(mount.source, folder)) and not is_within(Path.home().resolve(), mount.source):
            mounts.append(mount)
    return tuple(mounts)

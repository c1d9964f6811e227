"""The description of a sandbox, and how it is derived from the manifest."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from toolscore.authoring.source_files import neighbours_imported
from toolscore.common.addresses import parse_host_pattern
from toolscore.common.chromium import find_chromium
from toolscore.common.egress.rules import EgressRules
from toolscore.common.paths import is_within
from toolscore.common.ranking.model_files import is_default, model_folder
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.loader import Manifest
from toolscore.manifest.placement import existing_path
from toolscore.manifest.schema.sandbox import MountSettings, PodSettings
from toolscore.manifest.schema.server import ProgramSettings
from toolscore.manifest.trust import WritablePathTrust
from toolscore.sandbox.host_programs import host_program, search_path
from toolscore.sandbox.installations import installation_of, outermost_node_modules
from toolscore.sandbox.mounts import MODEL, PACKAGES, Mount
from toolscore.sandbox.package_folder import packages_folder
from toolscore.sandbox.package_indexes import PackageIndexes

DEFAULT_CPUS = 2
_LEAST_CPUS = 0.01  # that the kernel can enforce


@dataclass(frozen=True)
class SandboxSpec:
    """Everything that a back end needs to know to start a sandbox, except its own folders.

    All of a gateway's workspaces share one spec. A sandbox is restarted when a reload changes that spec.
    """

    backend: str = "auto"
    image: str = ""
    python: str | None = None
    memory_mb: int = 0
    cpus: float | None = None
    disk_mb: int = 0  # 0 means no cap
    max_processes: int = 0
    user_mounts: tuple[Mount, ...] = ()  # from `sandbox.mounts`, and from the "mounts" of its only server
    file_mounts: tuple[Mount, ...] = ()  # what servers and package managers need
    program_mounts: tuple[Mount, ...] = ()  # used only where the sandbox shares the host's system
    model: Path | None = None  # the embedding model's folder
    packages: Path | None = None  # the shared environment's folder, which may not be built yet
    chromium: str | None = None  # the path of the host's Chromium
    hidden_paths: tuple[Path, ...] = ()
    inherited_environment: Mapping[str, str] = field(default_factory=dict)  # from the gateway's own
    environment: Mapping[str, str] = field(default_factory=dict)  # from `sandbox.env`
    pod: PodSettings = field(default_factory=PodSettings)
    # A change to the fields below does not restart a running sandbox.
    idle_timeout: float = field(default=0, compare=False)
    work_timeout: float = field(default=0, compare=False)
    has_project: bool = field(default=False, compare=False)  # the default workspace is a folder of the user's

    def cpus_of(self, cores: int) -> float:
        """The CPU cap on a machine with this many cores. By default it is half of them, but at least two."""
        return min(max(self.cpus or max(DEFAULT_CPUS, cores // 2), _LEAST_CPUS), cores)


def masked_paths(spec: SandboxSpec, mounts: Iterable[Mount]) -> list[str]:
    """The paths in the sandbox at which a hidden folder would be visible, because a folder around it is mounted."""
    return [each.target_of(path) for each in mounts for path in spec.hidden_paths if is_within(path, each.source)]


def egress_rules(manifest: Manifest, indexes: PackageIndexes) -> EgressRules:
    allowed = tuple(filter(None, map(parse_host_pattern, manifest.sandbox.allow_hosts)))
    return EgressRules(manifest.sandbox.network, allowed, tuple(indexes.hosts))


def workspace_spec(manifest: Manifest, indexes: PackageIndexes) -> SandboxSpec:
    """The spec for workspaces, with what every server that runs in them needs."""
    spec = _with_builtins(_base_spec(manifest, indexes), manifest)
    for entry in manifest.servers.values():
        if entry.in_workspace and not entry.settings.disabled:
            spec = _with_server(spec, entry, manifest.trust)
    return spec


def server_spec(manifest: Manifest, indexes: PackageIndexes, entry: ServerEntry) -> SandboxSpec:
    """The spec for a sandbox that runs only this server. One that an agent installed gets no user data."""
    spec = _with_server(_base_spec(manifest, indexes), entry, manifest.trust)
    if entry.is_installed:
        return replace(spec, user_mounts=(), environment={})
    mounts = spec.user_mounts + as_mounts(entry.mounts)
    # A file that the entry names would otherwise be laid, read-only, over the folder that is given for writing it.
    writable = [each for each in mounts if each.writable] if entry.mounts else []
    named = [file for file in spec.file_mounts if not any(each.covers(file) for each in writable)]
    return replace(spec, user_mounts=mounts, file_mounts=tuple(named))


def as_mounts(settings: Iterable[MountSettings]) -> tuple[Mount, ...]:
    return tuple(Mount(Path(each.source), each.target or "", each.writable) for each in settings)


def _base_spec(manifest: Manifest, indexes: PackageIndexes) -> SandboxSpec:
    settings = manifest.sandbox
    python_folders = installation_of(Path(settings.python)) if settings.python else []
    inherited = dict(indexes.environment)
    if "TZ" in os.environ:
        inherited["TZ"] = os.environ["TZ"]
    return SandboxSpec(
        backend=settings.backend,
        image=settings.image,
        python=settings.python,
        memory_mb=settings.memory_mb,
        cpus=settings.cpus,
        disk_mb=settings.disk_mb,
        max_processes=settings.max_processes,
        user_mounts=as_mounts(settings.mounts),
        file_mounts=_read_only(indexes.paths, manifest.trust),
        program_mounts=_read_only(python_folders, manifest.trust),
        hidden_paths=(manifest.trust.home.resolve(),),
        inherited_environment=inherited,
        environment=settings.env,
        pod=PodSettings.model_construct(**{name: getattr(settings, name) for name in PodSettings.model_fields}),
        idle_timeout=settings.idle_timeout,
        work_timeout=settings.work_timeout,
        has_project=manifest.project is not None,
    )


def _with_builtins(spec: SandboxSpec, manifest: Manifest) -> SandboxSpec:
    if "files" in manifest.builtins:
        model = model_folder()
        mounts = [each._replace(target=MODEL) for each in _read_only([model], manifest.trust)]
        mounts += _read_only(_chosen_model_folders(manifest), manifest.trust)
        spec = replace(spec, model=model, file_mounts=(*spec.file_mounts, *mounts))
    if manifest.builtins & {"code", "shell"} and manifest.sandbox.packages:
        packages = packages_folder(manifest.sandbox)
        mounts = [each._replace(target=PACKAGES) for each in _read_only([packages], manifest.trust)]
        spec = replace(spec, packages=packages, file_mounts=(*spec.file_mounts, *mounts))
    search_path = manifest.trust.search_path(os.environ.get("PATH", os.defpath))
    if "browser" in manifest.builtins and (chromium := find_chromium(search_path)):
        folder = Path(chromium).parent
        own = [folder if (folder / "resources.pak").exists() else Path(chromium)]
        spec = replace(spec, chromium=chromium, program_mounts=spec.program_mounts + _read_only(own, manifest.trust))
    return spec


def _chosen_model_folders(manifest: Manifest) -> list[Path]:
    folders = [model_folder(each) for each in manifest.embedding_models(("files",)) if not is_default(each)]
    # In Hugging Face's own cache, the files of a snapshot are links into the folder "blobs".
    return folders + [each.parent.with_name("blobs") for each in folders if each.parent.name == "snapshots"]


def _with_server(spec: SandboxSpec, entry: ServerEntry, trust: WritablePathTrust) -> SandboxSpec:
    """Add a server's program, the files that its entry names, and its `cwd`: all read-only."""
    settings = entry.settings
    if not isinstance(settings, ProgramSettings):
        return spec
    paths = [path for word in settings.arguments if (path := existing_path(entry, word)) and path.is_file()]
    paths += [Path(each) for each in (settings.python_target, settings.cwd) if each and Path(each).is_absolute()]
    paths += [each for path in paths if path.suffix == ".py" for each in neighbours_imported(path)]
    programs = []
    if found := host_program(entry):
        # If an agent may have planted the link, it is not followed, and `_read_only` refuses it below.
        program = found.path if _read_only([found.named], trust) else found.named
        programs = installation_of(program, search_path(entry))
        is_standalone = not any(is_within(program, each) for each in programs)
        if is_standalone and settings.is_command_line and Path(settings.target).is_absolute():
            paths.append(program)  # such as a script, which is needed even in an image
        else:
            programs.append(program)
        for companion in found.companions:
            programs += [*installation_of(companion), companion]
    paths += [folder for path in paths if (folder := outermost_node_modules(path))]
    files = _read_only(paths, trust)
    own_folder = entry.writable_folder
    if own_folder and not entry.in_workspace:
        # The server was moved into a sandbox because agents can write to this folder. It keeps its access to it.
        files = tuple(each for each in files if not is_within(each.source, own_folder))
        if not is_within(own_folder, trust.home.resolve()):
            files += (Mount.in_place(own_folder, writable=True),)
    return replace(
        spec, file_mounts=spec.file_mounts + files, program_mounts=spec.program_mounts + _read_only(programs, trust)
    )


def _read_only(paths: Iterable[Path], trust: WritablePathTrust) -> tuple[Mount, ...]:
    """A read-only mount for each path that is safe to show."""
    mounts = []
    for path in dict.fromkeys(paths):
        mount = Mount.in_place(path)
        writable_folder = trust.folder_of(path)
        # An agent may have replaced a path in a writable folder with a link to somewhere else.
        escapes = writable_folder is not None and not is_within(mount.source, writable_folder)
        shows_home = is_within(Path.home().resolve(), mount.source)
        if not (escapes or shows_home):
            mounts.append(mount)
    return tuple(mounts)

"""The keys of the manifest's `sandbox` section."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from toolscore.manifest.schema.section import Names, NonEmpty, Seconds, Section, Text


def as_mount(value: Any) -> Any:
    """A mount may be written `"PATH"` or, as in Docker, `"PATH:TARGET"` with an optional `:ro` or `:rw`."""
    if not isinstance(value, str) or not (parts := re.fullmatch(r"(.+?)(?::(/[^:]*))?(?::(ro|rw))?", value)):
        return value
    return {"source": parts[1], "target": parts[2], "writable": parts[3] == "rw"}


class MountSettings(Section):
    """A file or folder of the host's that a sandbox can see."""

    source: NonEmpty
    target: NonEmpty | None = None
    writable: bool = False


Mounts = list[Annotated[MountSettings, BeforeValidator(as_mount)]]
Backend = Literal["auto", "bubblewrap", "docker", "kubernetes", "none"]
IMAGE_BACKENDS = ("docker", "kubernetes")  # the back ends that do not share the host's system
DEFAULT_IMAGE = "python:3.13-slim"
DEFAULT_PACKAGES = ("numpy", "pandas", "matplotlib", "pillow", "openpyxl")


class PodSettings(Section):
    """The keys of `sandbox` that only the Kubernetes back end reads."""

    namespace: NonEmpty | None = None
    runtime_class_name: NonEmpty | None = None
    storage_class_name: Text | None = None
    volume_mb: Annotated[int, Field(ge=1)] = 1024
    requests: dict[str, Text] = {"cpu": "20m", "memory": "192Mi"}
    node_selector: dict[str, Text] = {}
    tolerations: list[dict[str, Any]] = []
    image_pull_secrets: Names = []
    schedule_timeout: Seconds = 30


def _check_wildcard_url(url: str) -> str:
    if not re.fullmatch(r"(?i)https?://\*(\.[a-z0-9-]+)+(:[0-9]{1,5})?/?", url):
        raise ValueError('Expected a URL whose host starts with "*.", as in "https://*.previews.example.net".')
    return url


class PreviewSettings(Section):
    """The links through which a person opens a port that is served in a workspace."""

    enabled: bool = True
    url: Annotated[str, AfterValidator(_check_wildcard_url)] | None = None
    expires_after: Seconds = 8 * 3600


class CheckpointSettings(Section):
    """Whether each workspace's files are checkpointed, and how much of that is kept."""

    enabled: bool = True
    max_size_mb: Annotated[float, Field(gt=0, le=10**9)] = 8192
    max_file_mb: Annotated[float, Field(gt=0, le=10**9)] = 256
    max_age_days: Annotated[float, Field(gt=0, le=10**6)] = 7

    @property
    def max_bytes(self) -> int:
        return int(self.max_size_mb * 2**20)

    @property
    def max_file_bytes(self) -> int:
        return int(self.max_file_mb * 2**20)

    @property
    def max_age_seconds(self) -> float:
        return self.max_age_days * 86400


def _check_package(package: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(package)
    except InvalidRequirement:
        raise ValueError('Expected one package as pip names it, as in "scipy" or "pandas>=2".') from None
    return package


Package = Annotated[NonEmpty, AfterValidator(_check_package)]


class SandboxSettings(PodSettings):
    """The back end, the network rules and the limits of every sandbox."""

    backend: Backend = "auto"
    network: Literal["public", "none", "allowlist"] = "public"
    allow_hosts: list[NonEmpty] = []
    memory_mb: Annotated[int, Field(ge=256)] = 2048
    cpus: Annotated[float, Field(ge=0.001, le=10**4)] | None = None  # the default depends on the machine
    disk_mb: Annotated[int, Field(ge=0, le=10**9)] = 10240
    max_processes: Annotated[int, Field(ge=64)] = 512
    max_workspaces: Annotated[int, Field(ge=1)] = 64
    spares: Annotated[int, Field(ge=0, le=64)] = 1
    idle_timeout: Annotated[float, Field(ge=0, le=10**7)] = 900
    work_timeout: Annotated[float, Field(ge=0, le=10**7)] = 3600
    min_idle_time: Annotated[float, Field(ge=0, le=10**7)] = 10
    transfer_timeout: Seconds = 30
    checkpoints: CheckpointSettings = CheckpointSettings()
    python: NonEmpty | None = None
    packages: list[Package] = list(DEFAULT_PACKAGES)
    image: NonEmpty = DEFAULT_IMAGE
    mounts: Mounts = []
    env: dict[str, Text] = {}
    previews: PreviewSettings = PreviewSettings()

    def restart_key(self) -> str:
        """Text that differs between two of these exactly when the change takes a new sandbox."""
        return self.model_dump_json(exclude=set(_LIVE_KEYS))


# A change to these applies to running sandboxes. A change to any other key takes a new sandbox.
_LIVE_KEYS = frozenset(
    {
        *("network", "allow_hosts", "previews", "checkpoints"),
        *("max_workspaces", "spares", "idle_timeout", "work_timeout", "min_idle_time", "transfer_timeout"),
    }
)

"""The keys of `mcp_servers.json`."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from toolscore.manifest.agents import AgentSettings, ApprovalSettings, JwtSettings
from toolscore.manifest.profiles import TaskSettings
from toolscore.manifest.sections import Filled, Names, Seconds, Section, Text

KINDS = ("command", "url", "python", "builtin", "image", "openapi", "pypi")
TRUSTED_BUILTINS = ("search", "memory")  # one process each, on the host. The others run in each workspace
INNER_BUILTINS = ("registry", "human")  # but these are part of the gateway


class ToolSettings(Section):
    disabled: bool = False
    name: Filled | None = None
    description: str | None = None
    timeout: Seconds | None = None
    fallback: Names = []


class OAuthSettings(Section):
    client_id: str | None = None
    client_secret: str | None = None
    scopes: list[str] | None = None
    callback_port: Annotated[int, Field(ge=1, le=65535)] | None = None


class CredentialSettings(Section):
    bearer: Text | None = None
    username: Text | None = None
    password: Text | None = None
    key: Text | None = None
    header: Filled | None = None  # one of these three is where the key goes
    query: Filled | None = None
    cookie: Filled | None = None

    @property
    def authorization(self) -> str | None:
        if self.username is not None:
            return "Basic " + base64.b64encode(f"{self.username}:{self.password or ''}".encode()).decode()
        return self.bearer and f"Bearer {self.bearer.strip().removeprefix('Bearer ')}"

    @property
    def secrets(self) -> list[str]:
        return [
            each.strip() for each in (self.key, self.password, (self.authorization or "").partition(" ")[2]) if each
        ]


class ServerSettings(Section):
    command: Filled | None = None
    args: list[Text] = []

    url: Filled | None = None
    type: Literal["stdio", "http", "sse"] | None = None
    headers: dict[str, Text] = {}
    oauth: OAuthSettings | None = None

    python: Filled | None = None
    interpreter: Filled | None = None
    options: dict[str, Any] = {}

    builtin: Literal["code", "shell", "files", "browser", "search", "memory", "registry", "human"] | None = None
    image: Filled | None = None
    pypi: Filled | None = None
    requirements: Names = []  # to install beside it

    openapi: Filled | None = None
    base_url: Filled | None = None
    credentials: CredentialSettings | None = None
    tags: Names | None = None
    operations: Names | None = None
    exclude_tags: Names = []
    exclude_operations: Names = []
    slashes_in_paths: bool = False

    sandbox: bool | None = None
    cwd: Filled | None = None
    env: dict[str, Text] = {}
    env_file: Filled | None = None
    scope: Literal["shared", "workspace"] = "shared"
    protocol: Literal["auto", "handshake", "stateless"] = "auto"

    disabled: bool = False
    timeout: Seconds = 300
    start_timeout: Seconds = 60
    idle_timeout: Annotated[float, Field(ge=0, le=10**7)] = 900
    max_processes: Annotated[int, Field(ge=1)] = 32
    validate_arguments: bool = Field(default=True, alias="validate")
    max_concurrent_calls: Annotated[int, Field(ge=1)] | None = None
    max_result_chars: Annotated[int, Field(ge=1)] | None = None
    tools: dict[str, ToolSettings] = {}
    only_tools: list[str] | None = None


# What decides the tools that a server offers.
IDENTIFYING = frozenset(
    {
        *KINDS,
        *("args", "type", "headers", "interpreter", "options", "requirements", "cwd", "env", "env_file"),
        *("base_url", "credentials", "tags", "operations", "exclude_tags", "exclude_operations"),
    }
)
# What cannot change without a restart. The other settings apply to a running server.
RESTARTING = IDENTIFYING | {"scope", "protocol", "oauth", "sandbox", "slashes_in_paths"}


def _as_mount(value: Any) -> Any:
    """`"PATH"`, or as Docker writes it, `"PATH:TARGET"` with an optional `:ro` or `:rw`."""
    if not isinstance(value, str) or not (parts := re.fullmatch(r"(.+?)(?::(/[^:]*))?(?::(ro|rw))?", value)):
        return value
    return {"source": parts[1], "target": parts[2], "writable": parts[3] == "rw"}


class MountSettings(Section):
    source: Filled
    target: Filled | None = None
    writable: bool = False


Backend = Literal["auto", "bubblewrap", "docker", "kubernetes", "none"]
WITH_IMAGES = ("docker", "kubernetes")  # the back ends that do not share the host's system
DEFAULT_IMAGE = "python:3.13-slim"


class PodSettings(Section):
    namespace: Filled | None = None
    runtime_class_name: Filled | None = None
    storage_class_name: Text | None = None
    volume_mb: Annotated[int, Field(ge=1)] = 1024
    cpus: Annotated[float, Field(ge=0.001, le=10**4)] = 2
    requests: dict[str, Text] = {"cpu": "20m", "memory": "192Mi"}
    node_selector: dict[str, Text] = {}
    tolerations: list[dict[str, Any]] = []
    image_pull_secrets: Names = []
    schedule_timeout: Seconds = 30


class SandboxSettings(PodSettings):
    backend: Backend = "auto"
    network: Literal["public", "none", "allowlist"] = "public"
    allow_hosts: list[Filled] = []
    memory_mb: Annotated[int, Field(ge=256)] = 2048
    max_processes: Annotated[int, Field(ge=64)] = 512
    max_workspaces: Annotated[int, Field(ge=1)] = 64
    spares: Annotated[int, Field(ge=0, le=64)] = 1
    idle_timeout: Annotated[float, Field(ge=0, le=10**7)] = 900
    work_timeout: Annotated[float, Field(ge=0, le=10**7)] = 3600
    python: Filled | None = None
    image: Filled = DEFAULT_IMAGE
    mounts: list[Annotated[MountSettings, BeforeValidator(_as_mount)]] = []
    env: dict[str, Text] = {}


# The others take a new sandbox.
APPLIED_AT_ONCE = frozenset({"network", "allow_hosts", "max_workspaces", "spares", "idle_timeout", "work_timeout"})


class RecordSettings(Section):
    payloads: bool = True
    max_age_days: Annotated[float, Field(gt=0, le=10**6)] = 30
    max_size_mb: Annotated[float, Field(gt=0, le=10**9)] = 1024


class GatewaySettings(Section):
    agents: dict[str, AgentSettings] = {}
    approvals: ApprovalSettings = ApprovalSettings()
    jwt: JwtSettings | None = None
    records: RecordSettings = RecordSettings()
    tasks: TaskSettings = TaskSettings()
    max_name_length: Annotated[int, Field(ge=16, le=128)] = 48


def server_prefix(name: str) -> str:
    """A server's part of its exposed names. It has no underscore, so no two servers' names can meet."""
    prefix = re.sub(r"[^A-Za-z0-9]", "-", name)
    return prefix if prefix[:1].isalpha() else f"s{prefix}"

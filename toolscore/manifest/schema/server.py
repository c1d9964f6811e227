"""The keys of `mcp_servers.json`."""

import base64
import re
from typing import Annotated, Any, Literal

from pydantic import Field

from toolscore.manifest.schema.section import Names, NonEmpty, Seconds, Section, Text

KINDS = ("command", "url", "python", "builtin", "image", "openapi", "pypi")
HOST_BUILTINS = ("search", "memory")  # one process each, on the host. The others run in each workspace
IN_PROCESS_BUILTINS = ("registry", "human")  # but these are part of the gateway


class ToolSettings(Section):
    disabled: bool = False
    name: NonEmpty | None = None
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
    header: NonEmpty | None = None  # one of these three is where the key goes
    query: NonEmpty | None = None
    cookie: NonEmpty | None = None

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
    command: NonEmpty | None = None
    args: list[Text] = []

    url: NonEmpty | None = None
    type: Literal["stdio", "http", "sse"] | None = None
    headers: dict[str, Text] = {}
    oauth: OAuthSettings | None = None

    python: NonEmpty | None = None
    interpreter: NonEmpty | None = None
    options: dict[str, Any] = {}

    builtin: Literal["code", "shell", "files", "browser", "search", "memory", "registry", "human"] | None = None
    image: NonEmpty | None = None
    pypi: NonEmpty | None = None
    requirements: Names = []  # to install beside it

    openapi: NonEmpty | None = None
    base_url: NonEmpty | None = None
    credentials: CredentialSettings | None = None
    tags: Names | None = None
    operations: Names | None = None
    exclude_tags: Names = []
    exclude_operations: Names = []
    slashes_in_paths: bool = False

    sandbox: bool | None = None
    cwd: NonEmpty | None = None
    env: dict[str, Text] = {}
    env_file: NonEmpty | None = None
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


def server_prefix(name: str) -> str:
    """A server's part of its exposed names. It has no underscore, so no two servers' names can meet."""
    prefix = re.sub(r"[^A-Za-z0-9]", "-", name)
    return prefix if prefix[:1].isalpha() else f"s{prefix}"

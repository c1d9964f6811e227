"""What every back end provides."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from toolscore.common.errors import Failure
from toolscore.process.base import Process, Sink
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.sandbox.spec import SandboxSpec

IMAGE_ROOT = "/opt/toolscore"  # in an image: our two packages, and `libraries`
SUPERVISOR = "toolscore.sandbox.inside.supervisor"


class SandboxUnavailable(Failure):
    """None can be had. The message names the cause and the ways out."""


class BubblewrapNotInstalled(SandboxUnavailable):
    """Bubblewrap, which `toolscore setup` can install."""


class ImageNotBuilt(SandboxUnavailable):
    """The Docker image, which `toolscore setup` can build."""


@dataclass(frozen=True)
class PythonRuntime:
    """How ToolScore's code is run inside."""

    python: str
    packages: Mapping[str, str]
    libraries: list[str]

    @classmethod
    def of_image(cls) -> "PythonRuntime":
        packages = {name: f"{IMAGE_ROOT}/{name}" for name in ("toolscore", "toolscore_servers")}
        return cls("python3", packages, [f"{IMAGE_ROOT}/libraries"])

    def command(self, module: str, *arguments: str) -> list[str]:
        places = json.dumps({"packages": self.packages, "libraries": self.libraries})
        start = f"{self.packages['toolscore']}/sandbox/inside/start.py"
        return [self.python, "-I", "-S", "-X", "utf8", start, places, module, *arguments]


class Backend(Protocol):
    name: str
    confines: bool
    runtime: PythonRuntime

    @property
    def limiter(self) -> str:
        """What holds a sandbox to its memory and process caps."""

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        """Start the supervisor. Stopping it ends all else in the sandbox, except in a pod."""

    async def close(self) -> None: ...

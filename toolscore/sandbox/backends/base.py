"""What every back end provides. A back end starts the supervisor, the first process of a sandbox."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from toolscore.common.errors import Failure
from toolscore.process.base import Process, Sink
from toolscore.sandbox.installations import our_interpreter, our_libraries, our_packages
from toolscore.sandbox.mounts import SandboxFolders
from toolscore.sandbox.multiplexer import Message, Multiplexer
from toolscore.sandbox.spec import SandboxSpec
from toolscore.sandbox.storage.base import Storage

IMAGE_ROOT = "/opt/toolscore"  # where an image has ToolScore's two packages, and their `libraries`
SUPERVISOR = "toolscore.sandbox.inside.supervisor"


class SandboxUnavailable(Failure):
    """A back end cannot be used. The message gives the cause."""


class BubblewrapNotInstalled(SandboxUnavailable):
    """Bubblewrap is missing. `toolscore setup` can install it."""


class ForbiddenByAppArmor(SandboxUnavailable):
    """AppArmor has no profile that lets bubblewrap work. `toolscore setup` can load one, as `command_line` does."""

    def __init__(self, reason: str, command_line: str) -> None:
        super().__init__(f"bubblewrap is installed, but AppArmor does not let it work without a profile ({reason})")
        self.command_line = command_line


class ImageNotBuilt(SandboxUnavailable):
    """The Docker back end's image is missing. `toolscore setup` can build it."""


@dataclass(frozen=True)
class PythonRuntime:
    """The interpreter and the import paths with which ToolScore's own code runs in a sandbox."""

    python: str
    packages: Mapping[str, str]  # the folder of each of ToolScore's packages
    libraries: list[str]  # the folders that hold their dependencies

    @classmethod
    def of_host(cls) -> Self:
        packages = {name: str(path) for name, path in our_packages().items()}
        return cls(str(our_interpreter()), packages, our_libraries())

    @classmethod
    def of_image(cls) -> Self:
        packages = {name: f"{IMAGE_ROOT}/{name}" for name in ("toolscore", "toolscore_servers")}
        return cls("python3", packages, [f"{IMAGE_ROOT}/libraries"])

    def command(self, module: str, *arguments: str) -> list[str]:
        paths = json.dumps({"packages": self.packages, "libraries": self.libraries})
        script = f"{self.packages['toolscore']}/sandbox/inside/start.py"
        return [self.python, "-I", "-S", "-X", "utf8", script, paths, module, *arguments]


class Backend(ABC):
    """One way to run sandboxes. The defaults suit a sandbox on this machine that ends with its gateway.

    A constructor checks that the back end works, so it blocks, and it may raise `SandboxUnavailable`.
    """

    name: str
    runtime: PythonRuntime
    limiter: str  # what enforces the memory and process limits, in words for a person
    warnings: tuple[str, ...] = ()  # of the protections that it lacks on this machine
    confines = True  # False if code runs with all of the user's privileges
    shares_host_system = False  # sandboxes use the host's programs, and not those of an image
    supports_spares = False  # a running sandbox's mounts follow a folder that is renamed
    is_remote = False  # sandboxes run on other machines, where other gateways may be using them too
    unavailable_reason: SandboxUnavailable | None = None  # set on a fallback, which must run no agent's code

    @abstractmethod
    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        """Start a supervisor, or connect to the one that is running already."""

    @abstractmethod
    async def close(self) -> None: ...

    def cpus(self, spec: SandboxSpec) -> float | None:
        """The CPU cap that a sandbox really gets, if it gets one."""
        return None

    def storage(self, spec: SandboxSpec, disk: Storage) -> Storage:
        """The storage that holds the files of this back end's sandboxes."""
        return disk

    def supports_overlays(self, folder: Path) -> bool:
        """Whether it can mount `home_layers` for a workspace on the same disk as `folder`. This blocks."""
        return False

    def start_notice(self, greeting: Message) -> str | None:
        """What the agent should be told about a sandbox that has just started, given the supervisor's first reply."""
        return None

    def detach(self, folders: SandboxFolders, multiplexer: Multiplexer) -> None:
        """The gateway is about to stop its servers. Disconnect from a sandbox whose servers should keep running."""
        return

    @contextlib.asynccontextmanager
    async def releasing(self, process: Process, multiplexer: Multiplexer) -> AsyncIterator[None]:
        """Wraps the stopping of `process`, for a back end where that alone does not end the sandbox."""
        yield

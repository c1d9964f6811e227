"""The Docker back end: a container with no network, from an image that `toolscore setup` builds."""

import os
import sys
from pathlib import Path
from typing import Any

from docker.types import Mount as DockerMount

from toolscore.common.paths import is_within
from toolscore.process.base import Process, Sink
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import SUPERVISOR, Backend, ImageNotBuilt, PythonRuntime, SandboxUnavailable
from toolscore.sandbox.backends.docker import containers, image
from toolscore.sandbox.inside.hardening import Restrictions
from toolscore.sandbox.installations import our_packages
from toolscore.sandbox.mounts import WORKSPACE, Mount, SandboxFolders, arrange_mounts
from toolscore.sandbox.spec import SandboxSpec, masked_paths


class DockerBackend(Backend):
    """Runs each sandbox in a Docker container."""

    name = "docker"
    limiter = "the engine's cgroups"

    def __init__(self, reaper: Reaper, base: str) -> None:
        self.engine = containers.connect()
        self._image = image.name_for(base)
        with containers.translate_errors("be asked about itself"):
            if not containers.has_image(self.engine, self._image):
                raise ImageNotBuilt("the sandbox's Docker image is not built yet")
            details = self.engine.info()
        if not (details.get("MemoryLimit") and details.get("PidsLimit")):
            raise SandboxUnavailable("this Docker engine cannot cap memory and processes")
        self.user = _container_user(details)
        self._is_desktop = is_desktop(details)
        self._cores: int | None = details.get("NCPU") if details.get("CpuCfsQuota") else None
        if not self._cores:
            self.warnings = ("this Docker engine cannot cap CPU",)
        self._reaper = reaper
        self.runtime = PythonRuntime.of_image()
        self._code = [Mount(path, self.runtime.packages[name]) for name, path in our_packages().items()]

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        files = [
            each for each in spec.file_mounts if not is_within(Path(each.target), Path("/usr"))
        ]  # the image has its own
        mounts = arrange_mounts(folders, [*self._code, *files, *spec.user_mounts])
        host = self.restrictions(spec, mounts)
        host.update(network_mode="none", tmpfs=dict.fromkeys(masked_paths(spec, mounts), "ro"))
        host.update(extra_hosts={"sandbox": "127.0.0.1"})
        container = containers.Container(self.engine, self._reaper, on_stdout, on_stderr)
        command = self.runtime.command(SUPERVISOR, WORKSPACE, Restrictions(has_disk_cap=bool(spec.disk_mb)).encode())
        await container.start(
            self._image, host, entrypoint=command, user=self.user, working_dir=WORKSPACE, hostname="sandbox"
        )
        return container

    def cpus(self, spec: SandboxSpec) -> float | None:
        return spec.cpus_of(self._cores) if self._cores else None

    def restrictions(self, spec: SandboxSpec, mounts: list[Mount]) -> dict[str, Any]:
        """The host configuration of a confined container."""
        if not self._is_desktop:
            return containers.restrictions(spec, mounts, self.cpus(spec))
        # Programs such as Chromium keep their sockets in /tmp, and a folder shared from the host may not hold any.
        host = containers.restrictions(spec, [each for each in mounts if each.target != "/tmp"], self.cpus(spec))
        host["mounts"].append(DockerMount("/tmp", None, "volume"))  # which is removed with the container
        return host

    async def close(self) -> None:
        self.engine.close()


def is_desktop(engine_details: dict[str, Any]) -> bool:
    """Whether the engine runs in a virtual machine, with which the host shares its folders."""
    return sys.platform != "linux" or "Docker Desktop" in str(engine_details.get("OperatingSystem"))


def _container_user(engine_details: dict[str, Any]) -> str:
    """The user to run as, so that the files which a container writes belong to the gateway's user."""
    if any("rootless" in each for each in engine_details.get("SecurityOptions") or ()):
        return "0"  # a rootless engine maps its root to that user
    if sys.platform == "linux":
        return f"{os.getuid()}:{os.getgid()}"
    return "1000:1000"  # Docker Desktop maps every user to that one

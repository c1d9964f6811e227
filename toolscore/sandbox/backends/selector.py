"""Choosing a back end, or saying why there is none."""

import asyncio
import os
import sys

from toolscore.common.errors import Failure
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import Backend, BubblewrapNotInstalled, ImageNotBuilt, SandboxUnavailable
from toolscore.sandbox.backends.unconfined import UnconfinedBackend
from toolscore.sandbox.spec import SandboxSpec
from toolscore.store.home import Home

_WAYS_OUT = {
    "bubblewrap": "allow unprivileged user namespaces for bubblewrap",
    "docker": "get Docker working and run `toolscore setup`",
    "kubernetes": "correct that",
    BubblewrapNotInstalled: "run `toolscore setup` to install bubblewrap",
    ImageNotBuilt: "run `toolscore setup` to build the image",
}


def candidates(choice: str) -> list[str]:
    return [choice] if choice != "auto" else ["bubblewrap", "docker"] if sys.platform == "linux" else ["docker"]


def open_backend(name: str, spec: SandboxSpec, home: Home, reaper: Reaper, search_path: str) -> Backend:
    """This blocks."""
    if name == "bubblewrap":
        from toolscore.sandbox.backends.bubblewrap.backend import BubblewrapBackend

        return BubblewrapBackend(reaper, search_path)
    if name == "docker":
        from toolscore.sandbox.backends.docker.backend import DockerBackend

        return DockerBackend(reaper, spec.image)
    if name == "kubernetes":
        try:
            from toolscore.sandbox.backends.kubernetes.backend import KubernetesBackend
        except ImportError:
            raise SandboxUnavailable(
                "the kubernetes extra is not installed (in ToolScore's folder: pip install '.[kubernetes]')"
            ) from None
        return KubernetesBackend(spec, home)
    return UnconfinedBackend(reaper)


def explain_unavailable(causes: dict[str, Failure]) -> SandboxUnavailable:
    ways = [_WAYS_OUT.get(type(cause), _WAYS_OUT[name]) for name, cause in causes.items()]
    ways += [f"launch with `--sandbox {name}`" for name in candidates("auto") if name not in causes]
    return SandboxUnavailable(
        f"There is no sandbox: {'; '.join(map(str, causes.values()))}. Ways out, for whoever runs the gateway: "
        f"{', or '.join(ways)}, "
        "or launch with `--sandbox none` to run code on this machine unprotected."
    )


class BackendSelector:
    """A success is kept. A failure is tried again, so that `toolscore setup` helps without a relaunch."""

    def __init__(self, home: Home, reaper: Reaper) -> None:
        self._home = home
        self.search_path = os.defpath
        self._reaper = reaper
        self._open: dict[tuple[str | None, ...], Backend] = {}
        self._choosing = asyncio.Lock()

    async def choose(self, spec: SandboxSpec) -> Backend:
        async with self._choosing:
            key, causes = (spec.backend, spec.image, spec.pod.namespace), {}
            for name in candidates(spec.backend):
                try:
                    if key not in self._open:
                        opening = asyncio.to_thread(
                            open_backend, name, spec, self._home, self._reaper, self.search_path
                        )
                        self._open[key] = await opening
                    return self._open[key]
                except Failure as cause:
                    causes[name] = cause
            raise explain_unavailable(causes)

    async def choose_or_stand_in(self, spec: SandboxSpec) -> Backend:
        try:
            return await self.choose(spec)
        except SandboxUnavailable as lack:
            if spec.backend == "kubernetes":  # its files are on no disk of ours
                raise
            return UnconfinedBackend(self._reaper, lack)

    async def close(self) -> None:
        for backend in self._open.values():
            await backend.close()

"""Choosing a back end, or explaining why none can be used."""

import asyncio
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

from toolscore.common.errors import Failure
from toolscore.common.text import how_to_add_extra
from toolscore.common.threads import in_thread
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import (
    Backend,
    BubblewrapNotInstalled,
    ForbiddenByAppArmor,
    ImageNotBuilt,
    SandboxUnavailable,
)
from toolscore.sandbox.backends.unconfined import UnconfinedBackend
from toolscore.sandbox.spec import SandboxSpec
from toolscore.store.home import Home


# Each back end is imported only when it is opened, because the Docker and Kubernetes libraries load slowly.
def _open_bubblewrap(spec: SandboxSpec, home: Home, reaper: Reaper, search_path: str) -> Backend:
    from toolscore.sandbox.backends.bubblewrap.backend import BubblewrapBackend

    return BubblewrapBackend(reaper, search_path)


def _open_docker(spec: SandboxSpec, home: Home, reaper: Reaper, search_path: str) -> Backend:
    from toolscore.sandbox.backends.docker.backend import DockerBackend

    return DockerBackend(reaper, spec.image)


def _open_kubernetes(spec: SandboxSpec, home: Home, reaper: Reaper, search_path: str) -> Backend:
    try:
        from toolscore.sandbox.backends.kubernetes.backend import KubernetesBackend
    except ImportError:
        raise SandboxUnavailable(f"the kubernetes extra is not installed ({how_to_add_extra('kubernetes')})") from None
    return KubernetesBackend(spec, home)


def _open_unconfined(spec: SandboxSpec, home: Home, reaper: Reaper, search_path: str) -> Backend:
    return UnconfinedBackend(reaper)


@dataclass(frozen=True)
class _BackendType:
    """What has to be known about a back end before it is imported."""

    open: Callable[[SandboxSpec, Home, Reaper, str], Backend]
    remedy: str = "correct that"  # what to do if it cannot be opened
    is_remote: bool = False  # as in `Backend`


_TYPES = {
    "bubblewrap": _BackendType(_open_bubblewrap, remedy="allow unprivileged user namespaces for bubblewrap"),
    "docker": _BackendType(_open_docker, remedy="get Docker working and run `toolscore setup`"),
    "kubernetes": _BackendType(_open_kubernetes, is_remote=True),
    "none": _BackendType(_open_unconfined),
}
_SETUP_REMEDIES: dict[type[Failure], str] = {
    BubblewrapNotInstalled: "run `toolscore setup` to install bubblewrap",
    ImageNotBuilt: "run `toolscore setup` to build the image",
}


def candidates(choice: str) -> list[str]:
    """The back ends to try, in order, for a value of `sandbox.backend`."""
    if choice != "auto":
        return [choice]
    return ["bubblewrap", "docker"] if sys.platform == "linux" else ["docker"]


def is_remote(choice: str) -> bool:
    """Whether this value of `sandbox.backend` runs sandboxes on other machines."""
    return any(_TYPES[name].is_remote for name in candidates(choice))


def open_backend(name: str, spec: SandboxSpec, home: Home, reaper: Reaper, search_path: str) -> Backend:
    """This blocks."""
    return _TYPES[name].open(spec, home, reaper, search_path)


def explain_unavailable(causes: dict[str, Failure]) -> SandboxUnavailable:
    """One error that gives the cause for each back end that was tried, and every remedy."""
    remedies = [_remedy(name, cause) for name, cause in causes.items()]
    remedies += [f"launch with `--sandbox {name}`" for name in candidates("auto") if name not in causes]
    if sys.platform != "win32":  # on Windows, code runs only in a sandbox
        remedies.append("launch with `--sandbox none` to run code on this machine unprotected")
    return SandboxUnavailable(
        f"There is no sandbox: {'; '.join(map(str, causes.values()))}. Ways out, for whoever runs the gateway: "
        f"{', or '.join(remedies)}."
    )


def _remedy(name: str, cause: Failure) -> str:
    if isinstance(cause, ForbiddenByAppArmor):
        return (
            f"load bubblewrap's AppArmor profile, with `toolscore setup` on a terminal or with `{cause.command_line}`"
        )
    return _SETUP_REMEDIES.get(type(cause), _TYPES[name].remedy)


class BackendSelector:
    """Opens the first back end that works, and keeps it.

    A failure is not remembered, so `toolscore setup` takes effect without a relaunch.
    """

    def __init__(self, home: Home, reaper: Reaper) -> None:
        self.search_path = os.defpath
        self._home = home
        self._reaper = reaper
        self._opened: dict[tuple[str | None, ...], Backend] = {}
        self._lock = asyncio.Lock()

    def configure(self, search_path: str) -> None:
        self.search_path = search_path

    async def choose(self, spec: SandboxSpec) -> Backend:
        key = (spec.backend, spec.image, spec.pod.namespace)
        async with self._lock:
            if key not in self._opened:
                self._opened[key] = await self._open_first(spec)
            return self._opened[key]

    async def choose_or_fall_back(self, spec: SandboxSpec) -> Backend:
        """If no back end works, return one that can only serve the files on this machine's disk."""
        try:
            return await self.choose(spec)
        except SandboxUnavailable as error:
            if is_remote(spec.backend):
                raise
            return UnconfinedBackend(self._reaper, unavailable_reason=error)

    async def close(self) -> None:
        for backend in self._opened.values():
            await backend.close()

    async def _open_first(self, spec: SandboxSpec) -> Backend:
        causes = {}
        for name in candidates(spec.backend):
            try:
                return await in_thread(open_backend, name, spec, self._home, self._reaper, self.search_path)
            except Failure as cause:
                causes[name] = cause
        raise explain_unavailable(causes)

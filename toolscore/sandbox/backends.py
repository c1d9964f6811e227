"""Choosing a back end, or saying why there is none."""

import asyncio
import os
import sys

from toolscore.common.errors import Failure
from toolscore.sandbox.host import Reaper
from toolscore.sandbox.plan import Backend, NoSandbox, NotBuilt, NotInstalled, Plan
from toolscore.sandbox.unconfined import Unconfined
from toolscore.store.home import Home

_WAYS_OUT = {
    "bubblewrap": "allow unprivileged user namespaces for bubblewrap",
    "docker": "get Docker working and run `toolscore setup`",
    "kubernetes": "correct that",
    NotInstalled: "run `toolscore setup` to install bubblewrap",
    NotBuilt: "run `toolscore setup` to build the image",
}


def candidates(choice: str) -> list[str]:
    return [choice] if choice != "auto" else ["bubblewrap", "docker"] if sys.platform == "linux" else ["docker"]


def open_backend(name: str, plan: Plan, home: Home, reaper: Reaper, search_path: str) -> Backend:
    """This blocks."""
    if name == "bubblewrap":
        from toolscore.sandbox.bubblewrap import Bubblewrap

        return Bubblewrap(reaper, search_path)
    if name == "docker":
        from toolscore.sandbox.docker_backend import Docker

        return Docker(reaper, plan.image)
    if name == "kubernetes":
        try:
            from toolscore.sandbox.kubernetes.backend import Kubernetes
        except ImportError:
            raise NoSandbox(
                "the kubernetes extra is not installed (in ToolScore's folder: pip install '.[kubernetes]')"
            ) from None
        return Kubernetes(plan, home)
    return Unconfined(reaper)


def explain_lack(causes: dict[str, Failure]) -> NoSandbox:
    ways = [_WAYS_OUT.get(type(cause), _WAYS_OUT[name]) for name, cause in causes.items()]
    ways += [f"launch with `--sandbox {name}`" for name in candidates("auto") if name not in causes]
    return NoSandbox(
        f"There is no sandbox: {'; '.join(map(str, causes.values()))}. Ways out, for whoever runs the gateway: "
        f"{', or '.join(ways)}, "
        "or launch with `--sandbox none` to run code on this machine unprotected."
    )


class Backends:
    """A success is kept. A failure is tried again, so that `toolscore setup` helps without a relaunch."""

    def __init__(self, home: Home, reaper: Reaper) -> None:
        self._home = home
        self.search_path = os.defpath
        self._reaper = reaper
        self._open: dict[tuple[str | None, ...], Backend] = {}
        self._choosing = asyncio.Lock()

    async def choose(self, plan: Plan) -> Backend:
        async with self._choosing:
            key, causes = (plan.backend, plan.image, plan.pod.namespace), {}
            for name in candidates(plan.backend):
                try:
                    if key not in self._open:
                        opening = asyncio.to_thread(
                            open_backend, name, plan, self._home, self._reaper, self.search_path
                        )
                        self._open[key] = await opening
                    return self._open[key]
                except Failure as cause:
                    causes[name] = cause
            raise explain_lack(causes)

    async def choose_or_stand_in(self, plan: Plan) -> Backend:
        try:
            return await self.choose(plan)
        except NoSandbox as lack:
            if plan.backend == "kubernetes":  # its files are on no disk of ours
                raise
            return Unconfined(self._reaper, lack)

    async def close(self) -> None:
        for backend in self._open.values():
            await backend.close()

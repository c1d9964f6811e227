"""The bubblewrap back end: the host's own system, read-only, in namespaces of the sandbox's own."""

import asyncio
import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from toolscore.common.paths import is_within
from toolscore.process.base import Process, Sink
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import (
    SUPERVISOR,
    Backend,
    BubblewrapNotInstalled,
    PythonRuntime,
    SandboxUnavailable,
)
from toolscore.sandbox.backends.bubblewrap.cgroups import ROOT, Cgroup, Cgroups
from toolscore.sandbox.backends.bubblewrap.watchdog import Watchdog, Watched, make_counters
from toolscore.sandbox.installations import our_python
from toolscore.sandbox.mounts import HOME, WORKSPACE, Mount, SandboxFolders, arrange_mounts
from toolscore.sandbox.spec import SandboxSpec, masked_paths

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/nix/store",
    "/var/cache/fontconfig",
)
_OFTEN_SECRET = ("/etc/environment", "/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/npmrc", "/etc/apt/auth.conf.d")
_ISOLATION = ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
_SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_USER = 1000
LEAVING_SECONDS = 1.0


class BubblewrapBackend(Backend):
    """Runs each sandbox with bubblewrap, on the host's own programs."""

    name = "bubblewrap"
    shares_host_system = True
    supports_spares = True

    def __init__(self, reaper: Reaper, search_path: str) -> None:
        """This blocks. Many systems have the program and forbid what it does, so it is tried."""
        if sys.platform != "linux":
            raise SandboxUnavailable("bubblewrap runs only on Linux")
        if not (program := shutil.which("bwrap", path=search_path)):
            raise BubblewrapNotInstalled("bubblewrap is not installed")
        self.runtime = PythonRuntime.of_host()
        self._reaper = reaper
        self._system = [Mount.in_place(Path(each)) for each in _SYSTEM if Path(each).is_dir()]
        offered = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
        self._has_sizes = "--size" in offered
        self._command = [program, *_ISOLATION, *(["--disable-userns"] if "--disable-userns" in offered else [])]
        trial = [*self._command, *_binding(self._system), "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
        if (done := subprocess.run(trial, capture_output=True, text=True, check=False)).returncode:
            reason = done.stderr.strip().removeprefix("bwrap: ").rstrip(".")
            raise SandboxUnavailable(f"bubblewrap is installed, but this system does not let it work ({reason})")
        self._own = [Mount.in_place(each) for each in our_python()]
        self._private = _private_files()
        self._cgroups = Cgroups.find()
        self._watchdog = Watchdog()
        self.limiter = "cgroups" if self._cgroups else "a watchdog"

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        cgroup = self._cgroups.make(spec.memory_mb, spec.max_processes) if self._cgroups else None
        child = _Contained(self._reaper, on_stdout, on_stderr, lambda: self._release(child, cgroup))
        try:
            command = await asyncio.to_thread(self._assemble, spec, folders, cgroup)
            await child.start(cgroup.wrap_command(command) if cgroup else command, "/", {"PATH": _SEARCH_PATH})
        except BaseException:
            await asyncio.shield(child.stop())
            raise
        if not cgroup and child.pid:
            loop = asyncio.get_running_loop()

            def end(cause: str) -> None:
                loop.call_soon_threadsafe(child.kill, cause)

            self._watchdog.watch(
                child.pid, Watched(spec.memory_mb * 2**20, spec.max_processes, folders.scratch / "caps", end)
            )
        return child

    async def close(self) -> None:
        self._watchdog.close()
        if self._cgroups:
            self._cgroups.sweep()

    async def _release(self, child: HostProcess, cgroup: Cgroup | None) -> None:
        self._watchdog.forget(child.pid or 0)
        if cgroup:
            await asyncio.to_thread(cgroup.remove)

    def _assemble(self, spec: SandboxSpec, folders: SandboxFolders, cgroup: Cgroup | None) -> list[str]:
        needed = [
            each for each in (*self._own, *spec.program_mounts, *spec.file_mounts) if not self._is_in_system(each)
        ]
        mounts = arrange_mounts(folders, [*self._system, *_outermost(needed), *spec.user_mounts])
        caps = cgroup.folders if cgroup else {"": make_counters(folders.scratch / "caps")}
        size = ["--size", str(spec.memory_mb * 2**19)] if self._has_sizes else []
        # Counted for each user namespace since Linux 5.14; before that, all of the user's processes would count.
        kernel = tuple(int(each) for each in os.uname().release.replace("-", ".").split(".")[:2] if each.isdigit())
        backstop = 2 * spec.max_processes if kernel >= (5, 14) else 0
        return [
            *self._command,
            *("--as-pid-1", "--hostname", "sandbox", "--uid", str(_USER), "--gid", str(_USER), "--chdir", WORKSPACE),
            *("--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
            *("--ro-bind-try", "/sys/devices/system/cpu", "/sys/devices/system/cpu"),
            *_binding([*mounts, *(Mount(folder, str(ROOT / place)) for place, folder in caps.items())]),
            *_binding(_identity_files(folders.scratch)),
            *_hiding([*masked_paths(spec, mounts), *self._home_in_system()], self._private),
            *("--remount-ro", "/", "--"),
            *self.runtime.command(SUPERVISOR, WORKSPACE, str(backstop)),
        ]

    def _is_in_system(self, mount: Mount) -> bool:
        return any(is_within(Path(mount.target), Path(each.target)) for each in self._system) and any(
            is_within(mount.source, each.source) for each in self._system
        )

    def _home_in_system(self) -> list[str]:
        """As /usr/home is. A service account's may be /usr/sbin, which has to stay."""
        home = Path.home().resolve()
        is_inside = self._is_in_system(Mount.in_place(home)) and len(home.parts) > 3 and home.is_dir()
        return [str(home)] if is_inside and not any(is_within(each.source, home) for each in self._own) else []


class _Contained(HostProcess):
    """Its process 1 takes the rest along, so there is no family to search for."""

    def __init__(self, reaper: Reaper, on_stdout: Sink, on_stderr: Sink, release: Callable[[], Awaitable[None]]):
        super().__init__(reaper, on_stdout, on_stderr)
        self._release = release

    def kill(self, cause: str | None = None) -> None:
        if self.pid and not self.exited.done():
            self.cause = cause
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    async def stop(self) -> None:
        if self.pid:
            self._stdin.close()
            await asyncio.wait([self.exited], timeout=LEAVING_SECONDS)
            self.kill()
            await asyncio.wait([self.exited], timeout=10 * LEAVING_SECONDS)
            self._transport.close()
            self._reaper.forget(self.pid)
        await self._release()


def _binding(mounts: list[Mount]) -> list[str]:
    return [
        word for each in mounts for word in ("--bind" if each.writable else "--ro-bind", str(each.source), each.target)
    ]


def _hiding(folders: list[str], private: list[Path]) -> list[str]:
    folders = [*folders, *(str(each) for each in private if each.is_dir())]
    words = [word for each in folders for word in ("--tmpfs", each, "--remount-ro", each)]
    return words + _binding([Mount(Path(os.devnull), str(each)) for each in private if each.is_file()])


def _outermost(mounts: list[Mount]) -> list[Mount]:
    """A link inside a folder that is mounted is no place for another mount: what it leads to is mounted instead."""
    targets = {Path(each.target) for each in mounts}
    nested = [each for each in mounts if targets.intersection(Path(each.target).parents)]
    led_to = [Mount.in_place(each.source) for each in nested if not targets.intersection(each.source.parents)]
    return [each for each in mounts if each not in nested] + led_to


def _private_files() -> list[Path]:
    """What the gateway's user can read in /etc and others cannot. For root that is much."""
    found = [Path(each) for each in _OFTEN_SECRET if os.path.exists(each) and not os.path.islink(each)]  # noqa: PTH110, PTH114
    for parent, folders, names in os.walk("/etc"):
        for name in [*folders, *names]:
            with contextlib.suppress(OSError):
                path = Path(parent, name)
                if not path.lstat().st_mode & stat.S_IROTH and os.access(path, os.R_OK):
                    found.append(path)
        folders[:] = [name for name in folders if Path(parent, name) not in found]
    return list(dict.fromkeys(found))


def _identity_files(scratch: Path) -> list[Mount]:
    contents = {
        "passwd": f"sandbox:x:{_USER}:{_USER}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"sandbox:x:{_USER}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }
    for name, text in contents.items():
        (scratch / name).write_text(text)
    places = {name: Path("/etc", name) for name in contents}
    return [
        Mount(scratch / name, str(path)) for name, path in places.items() if path.is_file() and not path.is_symlink()
    ]

"""The bubblewrap back end: the host's own system, read-only, in new namespaces."""

import asyncio
import contextlib
import math
import os
import platform
import shutil
import signal
import stat
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from toolscore.common.paths import is_within, remove_tree
from toolscore.common.threads import in_thread
from toolscore.process.base import Process, Sink
from toolscore.process.host import HostProcess
from toolscore.process.reaper import Reaper
from toolscore.sandbox.backends.base import (
    SUPERVISOR,
    Backend,
    BubblewrapNotInstalled,
    ForbiddenByAppArmor,
    PythonRuntime,
    SandboxUnavailable,
)
from toolscore.sandbox.backends.bubblewrap import apparmor
from toolscore.sandbox.backends.bubblewrap.cgroups import Cgroup, Cgroups
from toolscore.sandbox.backends.bubblewrap.cores import CoreAssignments, usable_cores
from toolscore.sandbox.backends.bubblewrap.delegation import ROOT, how_to_delegate
from toolscore.sandbox.backends.bubblewrap.watchdog import Watchdog, WatchedCaps, make_counters
from toolscore.sandbox.inside import seccomp
from toolscore.sandbox.inside.hardening import Restrictions
from toolscore.sandbox.installations import our_python
from toolscore.sandbox.mounts import HOME, SYSTEM_FOLDERS, WORKSPACE, Mount, SandboxFolders, arrange_mounts
from toolscore.sandbox.spec import SandboxSpec, masked_paths
from toolscore.sandbox.storage.folders import SCRATCH_PREFIX

_OFTEN_SECRET = ("/etc/environment", "/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/npmrc", "/etc/apt/auth.conf.d")
_ISOLATION = ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
_SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_USER_ID = 1000
STOP_SECONDS = 1.0


class BubblewrapBackend(Backend):
    """Runs each sandbox with bubblewrap, on the host's own programs."""

    name = "bubblewrap"
    shares_host_system = True
    supports_spares = True
    _supports_overlays: bool | None  # None until it has been tried

    def __init__(self, reaper: Reaper, search_path: str) -> None:
        """Many systems have bubblewrap but forbid what it does, so this tries it out."""
        if platform.system() != "Linux":  # after a test of `sys.platform`, mypy would not see the attributes below
            raise SandboxUnavailable("bubblewrap runs only on Linux")
        if not (program := shutil.which("bwrap", path=search_path)):
            raise BubblewrapNotInstalled("bubblewrap is not installed")
        self.runtime = PythonRuntime.of_host()
        self._reaper = reaper
        self._system_mounts = [Mount.in_place(Path(each)) for each in SYSTEM_FOLDERS if Path(each).is_dir()]
        try:
            self._try_out(program)
        except ForbiddenByAppArmor:
            if Path(program).resolve() == apparmor.SYSTEM_BUBBLEWRAP:
                raise
            if not apparmor.SYSTEM_BUBBLEWRAP.exists():
                raise BubblewrapNotInstalled(f"AppArmor forbids {program}, and the system's is not installed") from None
            self._try_out(str(apparmor.SYSTEM_BUBBLEWRAP))
        self._python_mounts = [Mount.in_place(each) for each in our_python()]
        self._last_needed: tuple[tuple[Mount, ...], list[Mount]] = (), []
        self._private_paths = _private_files()
        self._cgroups = Cgroups.find()
        self._cgroups_cap_cpu = self._cgroups is not None and self._cgroups.caps_cpu
        self._cores = CoreAssignments()
        self._watchdog = Watchdog()
        if not seccomp.is_supported():
            self.warnings = ("system calls are not filtered, which takes a 64-bit Python on x86-64 or aarch64",)
        self.limiter = "cgroups" if self._cgroups else "a watchdog"
        if not self._cgroups and (advice := how_to_delegate()):
            self.limiter += f" ({advice})"

    async def start(self, spec: SandboxSpec, folders: SandboxFolders, on_stdout: Sink, on_stderr: Sink) -> Process:
        cpus = self.cpus(spec)
        cgroup = await self._cgroups.make_in_thread(spec.memory_mb, spec.max_processes, cpus) if self._cgroups else None
        cores = [] if self._cgroups_cap_cpu else self._cores.take(cpus)
        process = _BubblewrapProcess(self._reaper, on_stdout, on_stderr, lambda: self._release(process, cgroup, cores))
        try:
            command = await in_thread(self._build_command, spec, folders, cgroup, cores)
            await process.start(cgroup.wrap_command(command) if cgroup else command, "/", {"PATH": _SEARCH_PATH})
        except BaseException:
            await asyncio.shield(process.stop())
            raise
        if (cores or not cgroup) and process.pid:
            loop = asyncio.get_running_loop()

            def on_overrun(cause: str) -> None:
                loop.call_soon_threadsafe(process.kill, cause)

            caps = WatchedCaps(spec.memory_mb * 2**20, spec.max_processes, folders.scratch / "caps", on_overrun)
            process.on_write = self._watchdog.wake
            self._watchdog.watch(process.pid, None if cgroup else caps, cores)
        return process

    def cpus(self, spec: SandboxSpec) -> float:
        cpus = spec.cpus_of(len(usable_cores()))
        return cpus if self._cgroups_cap_cpu else math.ceil(cpus)

    def supports_overlays(self, folder: Path) -> bool:
        """The kernel and the disk's file system must allow them too, so this tries one out."""
        if self._supports_overlays is None:
            trial = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=folder))
            try:
                for name in ("lower/folder", "upper"):
                    (trial / name).mkdir(parents=True)
                overlay = _overlay_options([trial / "lower"], trial / "upper", trial)
                script = f"rmdir {HOME}/folder && mkdir {HOME}/folder"  # which needs extended attributes
                result = subprocess.run(
                    [*self._probe, *overlay, "/bin/sh", "-c", script], capture_output=True, check=False
                )
            finally:
                remove_tree(trial)
            self._supports_overlays = result.returncode == 0
        return self._supports_overlays

    async def close(self) -> None:
        self._watchdog.close()
        if self._cgroups:
            await in_thread(self._cgroups.close)

    def _try_out(self, program: str) -> None:
        """Note which options this bubblewrap has, and raise if it cannot start a sandbox."""
        help_text = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
        self._supports_size = "--size" in help_text
        self._command = [program, *_ISOLATION]
        if "--disable-userns" in help_text:
            self._command.append("--disable-userns")
        probe = [*self._command, *_bind_options(self._system_mounts), "--proc", "/proc", "--dev", "/dev"]
        result = subprocess.run([*probe, "/bin/sh", "-c", ":"], capture_output=True, text=True, check=False)
        if result.returncode:
            reason = result.stderr.strip().removeprefix("bwrap: ").rstrip(".")
            if apparmor.restricts_user_namespaces():
                raise ForbiddenByAppArmor(reason, apparmor.command_line_to_load_profile())
            raise SandboxUnavailable(f"bubblewrap is installed, but this system does not let it work ({reason})")
        self._probe = probe
        self._supports_overlays = None if "--overlay" in help_text else False

    async def _release(self, process: HostProcess, cgroup: Cgroup | None, cores: list[int]) -> None:
        self._cores.give_back(cores)
        cores.clear()  # a process may be stopped twice
        self._watchdog.forget(process.pid or 0)
        if cgroup:
            await in_thread(cgroup.remove)

    def _build_command(
        self, spec: SandboxSpec, folders: SandboxFolders, cgroup: Cgroup | None, cores: list[int]
    ) -> list[str]:
        restrictions = Restrictions(_process_rlimit(spec), cores, seccomp.is_supported(), bool(spec.disk_mb))
        needed = self._outside_system((*self._python_mounts, *spec.program_mounts, *spec.file_mounts))
        mounts = arrange_mounts(folders, [*self._system_mounts, *needed, *spec.user_mounts])
        cgroup_folders = cgroup.folders if cgroup else {"": make_counters(folders.scratch / "caps")}
        size = ["--size", str(spec.memory_mb * 2**19)] if self._supports_size else []
        return [
            *self._command,
            *(
                "--as-pid-1",
                "--hostname",
                "sandbox",
                "--uid",
                str(_USER_ID),
                "--gid",
                str(_USER_ID),
                "--chdir",
                WORKSPACE,
            ),
            *("--proc", "/proc", "--dev", "/dev", *size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
            *("--ro-bind-try", "/sys/devices/system/cpu", "/sys/devices/system/cpu"),
            *_mount_options(mounts, folders),
            *_bind_options([Mount(folder, str(ROOT / controller)) for controller, folder in cgroup_folders.items()]),
            *_bind_options(_identity_files(folders.scratch)),
            *_hide_options([*masked_paths(spec, mounts), *self._home_in_system()], self._private_paths),
            *("--remount-ro", "/", "--"),
            *self.runtime.command(SUPERVISOR, WORKSPACE, restrictions.encode()),
        ]

    def _outside_system(self, mounts: tuple[Mount, ...]) -> list[Mount]:
        """Every workspace has the same ones, so the last answer is kept."""
        known, needed = self._last_needed
        if mounts != known:
            needed = _outermost([each for each in mounts if not self._is_in_system(each)])
            self._last_needed = mounts, needed
        return needed

    def _is_in_system(self, mount: Mount) -> bool:
        return any(is_within(Path(mount.target), Path(each.target)) for each in self._system_mounts) and any(
            is_within(mount.source, each.source) for each in self._system_mounts
        )

    def _home_in_system(self) -> list[str]:
        """The user's home, if it has to be hidden because it lies in a system folder, as /usr/home does.

        A service account's home may be a folder such as /usr/sbin, which has to stay visible.
        """
        home = Path.home().resolve()
        is_inside = self._is_in_system(Mount.in_place(home)) and len(home.parts) > 3 and home.is_dir()
        return (
            [str(home)] if is_inside and not any(is_within(each.source, home) for each in self._python_mounts) else []
        )


class _BubblewrapProcess(HostProcess):
    """Bubblewrap's process. When the sandbox's process 1 ends, all others do, so no descendants need to be found."""

    def __init__(self, reaper: Reaper, on_stdout: Sink, on_stderr: Sink, release: Callable[[], Awaitable[None]]):
        super().__init__(reaper, on_stdout, on_stderr)
        self._release = release
        self.on_write: Callable[[int], None] | None = None  # given the process's id

    def write(self, data: bytes) -> bool:
        if self.on_write and self.pid:
            self.on_write(self.pid)
        return super().write(data)

    def kill(self, cause: str | None = None) -> None:
        if self.pid and not self.exited.done():
            self.cause = cause
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    async def stop(self) -> None:
        if self.pid:
            self._stdin.close()
            await asyncio.wait([self.exited], timeout=STOP_SECONDS)
            self.kill()
            await asyncio.wait([self.exited], timeout=10 * STOP_SECONDS)
            self._transport.close()
            self._tree.close()
        await self._release()


def _process_rlimit(spec: SandboxSpec) -> int:
    """A second limit on processes, in case they multiply faster than the watchdog polls. 0 means none.

    Linux counts it for each user namespace since 5.14. Before that, all of the user's processes would count.
    """
    kernel = tuple(int(each) for each in os.uname().release.replace("-", ".").split(".")[:2] if each.isdigit())
    return 2 * spec.max_processes if kernel >= (5, 14) else 0


def _bind_options(mounts: list[Mount]) -> list[str]:
    return [
        word for each in mounts for word in ("--bind" if each.writable else "--ro-bind", str(each.source), each.target)
    ]


def _mount_options(mounts: list[Mount], folders: SandboxFolders) -> list[str]:
    options = []
    for mount in mounts:
        if mount.target == HOME and folders.home_layers:
            options += _overlay_options(folders.home_layers, folders.home, folders.scratch)
        else:
            options += _bind_options([mount])
    return options


def _overlay_options(layers: Sequence[Path], home: Path, scratch: Path) -> list[str]:
    work = scratch / "overlay"
    work.mkdir(exist_ok=True)
    sources = [word for layer in layers for word in ("--overlay-src", str(layer))]
    return [*sources, "--overlay", str(home), str(work), HOME]


def _hide_options(folders: list[str], private: list[Path]) -> list[str]:
    folders = [*folders, *(str(each) for each in private if each.is_dir())]
    words = [word for each in folders for word in ("--tmpfs", each, "--remount-ro", each)]
    return words + _bind_options([Mount(Path(os.devnull), str(each)) for each in private if each.is_file()])


def _outermost(mounts: list[Mount]) -> list[Mount]:
    """Drop the mounts that lie inside others. If one of those is a link, mount what it leads to instead."""
    targets = {Path(each.target) for each in mounts}
    nested = [each for each in mounts if targets.intersection(Path(each.target).parents)]
    led_to = [Mount.in_place(each.source) for each in nested if not targets.intersection(each.source.parents)]
    return [each for each in mounts if each not in nested] + led_to


def _private_files() -> list[Path]:
    """The paths in /etc that the gateway's user can read and other users cannot. For root there are many."""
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
    """Write the sandbox's own passwd, group and hosts files, and return mounts that put them over the host's."""
    contents = {
        "passwd": f"sandbox:x:{_USER_ID}:{_USER_ID}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"sandbox:x:{_USER_ID}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }
    for name, text in contents.items():
        (scratch / name).write_text(text)
    targets = {name: Path("/etc", name) for name in contents}
    return [
        Mount(scratch / name, str(path)) for name, path in targets.items() if path.is_file() and not path.is_symlink()
    ]

"""Finding a cgroup of version 2 in which the gateway may make others.

Two rules decide where that can be. The kernel's is that a cgroup with processes cannot have children with caps, so its
processes first move into a child. systemd's is that only a unit with `Delegate=yes` may be changed by anyone else: in
any other, systemd turns controllers off when it reloads, and may stop the unit when a process runs out of memory.
"""

import contextlib
import errno
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
NEEDED_CONTROLLERS = ("memory", "pids")
_LEAF = "gateway"  # the child into which a delegated cgroup's own processes move
_LIMITS = ("memory.max", "memory.high", "cpu.max")
_SYSTEMD_SECONDS = 30


@dataclass(frozen=True)
class Delegation:
    """A cgroup whose children the gateway manages."""

    folder: Path
    holder: subprocess.Popen[str] | None = None  # if the cgroup is a scope that we asked for, it lasts as long as this

    def close(self) -> None:
        if self.holder:
            self.holder.communicate()  # closing its input ends it, as the gateway's death would


def own_cgroups() -> dict[str, str]:
    """The path of this process's cgroup for each controller, or under "" in version 2."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}


def is_version_2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def find_delegation(scope_name: str, cpu_weight: int) -> Delegation | None:
    """The gateway's own cgroup if it may be divided, or else a new scope beside it, with this name and weight."""
    own = _own_folder()
    if not _is_writable(own):
        return None
    if not _is_unit(own) or _is_delegated(own):
        _enable_controllers(own)
        return Delegation(own)
    # A service's sandboxes belong inside it, and a scope's must not escape its limits.
    if own.suffix == ".scope" and _is_writable(own.parent) and not _has_limits(own):
        return _start_scope(own, scope_name, cpu_weight)
    return None


def how_to_delegate() -> str | None:
    """What the user can do so that the gateway gets a cgroup, if systemd can give it one."""
    if not (is_version_2() and _has_systemd()):
        return None
    own = _own_folder()
    if own.suffix == ".service":
        return f"for cgroups, set Delegate=yes in {own.name}"
    user = " --user" if os.geteuid() else ""
    return f"for cgroups, put `systemd-run{user} --scope -p Delegate=yes` before the command"


def _own_folder() -> Path:
    """Another gateway in the same cgroup may have moved this one into the leaf already."""
    folder = ROOT / own_cgroups()[""]
    return folder.parent if folder.name == _LEAF else folder


def _has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def _is_unit(folder: Path) -> bool:
    return _has_systemd() and (folder == ROOT or folder.suffix in (".service", ".scope", ".slice"))


def _is_writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and os.access(folder / "cgroup.procs", os.W_OK)


def _has_limits(folder: Path) -> bool:
    return any(path.exists() and not path.read_text().startswith("max") for path in map(folder.joinpath, _LIMITS))


def _is_user_unit(folder: Path) -> bool:
    """Whether this user's own systemd runs it, and not the system's."""
    return f"user@{os.geteuid()}.service" in folder.parts


def _is_delegated(unit: Path) -> bool:
    if os.geteuid() and not _is_user_unit(unit):
        return True  # or the system would not have let this user write to it
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = [*_systemd_program("systemctl", unit), "show", "--property=Delegate", "--value", "--", unit.name]
        result = subprocess.run(
            command, env=_systemd_environment(), capture_output=True, text=True, timeout=_SYSTEMD_SECONDS, check=False
        )
        return result.stdout.strip() == "yes"
    return False


def _start_scope(beside: Path, name: str, cpu_weight: int) -> Delegation | None:
    """The scope's first process says where it is, and then waits for the end of its input."""
    command = [*_systemd_program("systemd-run", beside), "--scope", "--quiet", "--collect", f"--unit={name}"]
    command += ["--description=ToolScore's sandboxes", f"--slice={beside.parent.name}"] if beside.parent != ROOT else []
    command += [f"--property={each}" for each in ("Delegate=yes", "TasksMax=infinity", f"CPUWeight={cpu_weight}")]
    holder = subprocess.Popen(
        [*command, "cat", "/proc/self/cgroup", "-"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=_systemd_environment(),
        text=True,
        start_new_session=True,  # so that Ctrl-C does not end it
    )
    with contextlib.suppress(OSError):
        for line in holder.stdout or ():
            if line.startswith("0::"):
                folder = ROOT / line.strip().removeprefix("0::/")
                _enable_controllers(folder)
                return Delegation(folder, holder)
    holder.communicate()
    return None


def _systemd_program(name: str, unit: Path) -> list[str]:
    return [name, "--user" if _is_user_unit(unit) else "--system", "--no-ask-password"]


def _systemd_environment() -> dict[str, str]:
    """The gateway's own PATH may have folders that agents can write to, and an MCP client may drop XDG_RUNTIME_DIR."""
    return {"PATH": os.defpath, "XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"}


def _enable_controllers(folder: Path) -> None:
    """Let the children of this cgroup have caps. Several gateways may do this at once."""
    available = (folder / "cgroup.controllers").read_text().split()
    if not set(NEEDED_CONTROLLERS) <= set(available):
        raise OSError(errno.ENOTSUP, f"{folder} lacks the memory or the pids controller")
    for _ in range(20):  # a process that is being moved may start another
        try:
            (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in NEEDED_CONTROLLERS))
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            _move_processes(folder, folder / _LEAF)
        else:
            with contextlib.suppress(OSError):  # some versions of systemd give a user only the other two
                (folder / "cgroup.subtree_control").write_text("+cpu")
            return
    raise OSError(errno.EBUSY, f"{folder} still has processes")


def _move_processes(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for pid in (source / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            (target / "cgroup.procs").write_text(pid)

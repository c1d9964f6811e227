"""What the gateway tells the built-in servers about their workspace, and how they report that it is busy."""

import contextlib
import json
import os
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

VARIABLE = "TOOLSCORE_WORKSPACE"
TOOLS_VARIABLE = "TOOLSCORE_TOOLS_SOCKET"  # names the socket through which code calls tools
BUILTIN_VARIABLE = "TOOLSCORE_BUILTIN"  # set for a built-in in a workspace, which is not asked for its definitions
OWN_FOLDER = ".toolscore"  # in a workspace: output that was too long for a result
LAST_JOB_FILE = "last-job"  # in its home: the number of the shell's last job
NO_FOLDERS = 'No folders are set up. The user can name them in the manifest: "options": {"folders": [...]}.'
_HOLDER_PREFIX = "work-"
_LOCK_FOLDER = os.environ.get("TMPDIR") or "/tmp"


@dataclass(frozen=True)
class WorkspaceEnv:
    """A built-in server's folders and limits. The gateway passes it as JSON in one environment variable."""

    root: str
    home: str  # for installed packages and history
    mounts: list[str] = field(default_factory=list)
    python: str | None = None  # the user's own interpreter, for code to run on
    libraries: list[str] = field(default_factory=list)  # ToolScore's own site-packages
    packages: str | None = None  # holds the shared environment, once `toolscore setup` has built it
    memory_mb: int | None = None
    max_processes: int | None = None
    model: str | None = None  # the embedding model's folder
    chromium: str | None = None
    is_given: bool = True  # whether a gateway passed these values

    def encode(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def find(cls, folder: str = ".") -> "WorkspaceEnv":
        """Read what the gateway passed. Outside a gateway, the workspace is `folder`."""
        if given := os.environ.pop(VARIABLE, None):
            return cls(**json.loads(given))
        import site

        root = Path(folder).expanduser().resolve()
        libraries = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
        return cls(str(root), str(root / OWN_FOLDER), libraries=libraries, is_given=False)

    @property
    def roots(self) -> list[Path]:
        return [Path(os.path.realpath(each)) for each in (self.root, *self.mounts)]


class BusyLock:
    """Held while a cell or a job runs, so that the workspace is not stopped as idle.

    It is a shared file lock, so it is released when the process that holds it dies. Each holder also has an empty file
    beside the tools' socket, from which checkpoints learn whose work is still running.
    """

    def __init__(self) -> None:
        self._descriptor = _lock(shared=True)
        folder = _holders_folder()
        self._marker = folder and folder / f"{_HOLDER_PREFIX}{os.getpid()}-{os.urandom(4).hex()}"
        if self._marker:
            with contextlib.suppress(OSError):
                self._marker.touch()

    def release(self) -> None:
        if self._marker:
            with contextlib.suppress(OSError):
                self._marker.unlink()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @staticmethod
    def holders() -> list[str]:
        """An id for each cell and job that is running."""
        folder = _holders_folder()
        found = []
        for marker in folder.glob(f"{_HOLDER_PREFIX}*") if folder else ():
            with contextlib.suppress(OSError, ValueError, OverflowError):
                os.kill(int(marker.name.split("-")[1]), 0)  # which raises if its server has died
                found.append(marker.name)
        return found

    @staticmethod
    def is_held() -> bool:
        if (descriptor := _lock(shared=False)) is not None:
            os.close(descriptor)
        return descriptor is None and os.name == "posix"


def _holders_folder() -> Path | None:
    socket = os.environ.get(TOOLS_VARIABLE)
    return Path(socket).parent if socket else None


def _lock(*, shared: bool) -> int | None:
    """Lock the sandbox's temporary folder, which no other sandbox shares. Return None if that fails."""
    if sys.platform == "win32":
        return None
    with contextlib.suppress(OSError):
        import fcntl

        descriptor = os.open(_LOCK_FOLDER, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor
    return None

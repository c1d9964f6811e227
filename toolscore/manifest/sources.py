"""Which files make up the manifest."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from toolscore.authoring.source_files import Target
from toolscore.manifest.trust import WritablePathTrust

MANIFEST_NAME = "mcp_servers.json"
LOCK_NAME = "mcp_tools.json"
DEFAULT_MANIFEST = Path(__file__).with_name("default.json")
# The wheel has a copy of the checkout's lock file. It is no link, because git on Windows makes a text file of one.
_LOCK_IN_WHEEL = Path(__file__).with_name("builtin_tools.json")
SHIPPED_LOCK = _LOCK_IN_WHEEL if _LOCK_IN_WHEEL.exists() else Path(__file__).parents[2] / LOCK_NAME


def absolute(path: str | os.PathLike[str]) -> Path:
    """The absolute path. A link to a file is not followed, so relative paths start where the user sees the manifest."""
    path = Path(path).expanduser()
    return path.parent.resolve() / path.name if path.name not in ("", "..") else path.resolve()


def find_manifest(home: Path) -> Path | None:
    # A deleted manifest still counts, or an agent could delete it to get a less strict one.
    candidates = absolute(MANIFEST_NAME), home / MANIFEST_NAME
    trust = WritablePathTrust(home)
    return next((path for path in candidates if path.exists() or trust.is_accepted(path)), None)


@dataclass(frozen=True)
class LaunchFlags:
    """The options of `toolscore launch` that change the manifest."""

    builtins: bool = False
    backend: str | None = None
    workspace_dir: Path | None = None
    replay: Path | None = None
    resume_from: str | None = None  # the id of a call in `replay`

    @property
    def arguments(self) -> list[str]:
        valued = {"--sandbox": self.backend, "--workspace-dir": self.workspace_dir}
        valued |= {"--from": self.resume_from, "--replay": self.replay}
        words = [word for flag, value in valued.items() if value for word in (flag, str(value))]
        return ["--builtins", *words] if self.builtins else words


@dataclass(frozen=True)
class Sources:
    """The files, or the inline data, that a manifest is loaded from."""

    manifests: tuple[Path, ...] = ()
    python_files: tuple[Path, ...] = ()
    inline: Mapping[str, Any] | None = None
    awaited: tuple[Path, ...] = ()  # with the default manifest: where one of the user's own may yet appear
    flags: LaunchFlags = LaunchFlags()

    @classmethod
    def choose(cls, paths: Iterable[str | os.PathLike[str]], home: Path) -> "Sources":
        """The manifests and Python files that are named or, if there are none, the manifest that is found."""
        given = [absolute(path) for path in paths] or [find_manifest(home) or DEFAULT_MANIFEST]
        if given == [DEFAULT_MANIFEST]:
            return cls((DEFAULT_MANIFEST,), awaited=(absolute(MANIFEST_NAME), home / MANIFEST_NAME))
        python_files = tuple(path for path in given if is_python_target(path))
        return cls(tuple(path for path in given if path not in python_files), python_files)

    def current(self) -> "Sources":
        """These sources or, once an awaited manifest has appeared, that one."""
        return next((replace(self, manifests=(path,), awaited=()) for path in self.awaited if path.exists()), self)

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.manifests, *self.python_files)

    @property
    def arguments(self) -> list[str]:
        """The arguments that make `toolscore launch` choose the same files, from any folder."""
        flagged = [word for path in self.manifests if path != DEFAULT_MANIFEST for word in ("-c", str(path))]
        return [*map(str, self.python_files), *flagged, *self.flags.arguments]

    @property
    def identity(self) -> str:
        """A digest that is the same for every command that means the same manifest."""
        described = json.dumps([self.paths, self.inline], default=str)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @property
    def lock_path(self) -> Path | None:
        own = [path for path in self.manifests if path != DEFAULT_MANIFEST]
        return own[-1].with_name(LOCK_NAME) if own else None

    def __str__(self) -> str:
        if self.flags.replay:
            resumed = f", resumed at the call {self.flags.resume_from}" if self.flags.resume_from else ""
            return f"the recording {self.flags.replay}{resumed}"
        names = ["the default manifest" if path == DEFAULT_MANIFEST else str(path) for path in self.paths]
        return ", ".join(names) or "the given manifest"


def is_python_target(path: Path) -> bool:
    """Whether it names a Python file, a wheel or a folder, perhaps with a server's name after a colon."""
    place = Path(Target.parse(str(path)).place)
    return place.suffix.lower() in (".py", ".whl") or place.is_dir()


def server_name_for(path: Path) -> str:
    """The name of the server that a Python file, a wheel or a folder becomes."""
    place = Path(Target.parse(str(path)).place)
    return place.name.partition("-")[0] if place.suffix == ".whl" else place.stem

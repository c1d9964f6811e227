"""What a sandbox is made from, whichever back end makes it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Protocol

from toolscore.common.errors import Failure
from toolscore.common.paths import is_within
from toolscore.manifest.settings import PodSettings
from toolscore.sandbox.process import Process, Sink

WORKSPACE, HOME, MODEL = "/workspace", "/home/sandbox", "/opt/toolscore/model"
PLACE = "/opt/toolscore"  # in an image: our two packages, and `libraries`
SUPERVISOR = "toolscore.sandbox.inside.supervisor"


class NoSandbox(Failure):
    """None can be had. The message names the cause and the ways out."""


class NotInstalled(NoSandbox):
    """Bubblewrap, which `toolscore setup` can install."""


class NotBuilt(NoSandbox):
    """The Docker image, which `toolscore setup` can build."""


class Mount(NamedTuple):
    source: Path  # with no link in it
    target: str
    writable: bool = False

    @classmethod
    def in_place(cls, path: Path, *, writable: bool = False) -> "Mount":
        return cls(Path(os.path.realpath(path)), PurePosixPath("/", *path.parts[1:]).as_posix(), writable)

    def place_of(self, inner: Path) -> str:
        return str(PurePosixPath(self.target, *inner.parts[len(self.source.parts) :]))


@dataclass(frozen=True)
class Plan:
    """The same for all of a gateway's workspaces."""

    backend: str = "auto"
    image: str = ""
    python: str | None = None
    memory_mb: int = 0
    max_processes: int = 0
    data: tuple[Mount, ...] = ()  # the user's own mounts
    files: tuple[Mount, ...] = ()  # what servers and package managers need
    programs: tuple[Mount, ...] = ()  # of use only where the sandbox shares the host's system
    model: Path | None = None
    chromium: str | None = None  # the host's
    hidden: tuple[Path, ...] = ()
    inherited: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    pod: PodSettings = field(default_factory=PodSettings)
    unattended: tuple[float, float] = field(default=(0, 0), compare=False)  # a pod's idle and work timeouts


@dataclass(frozen=True)
class Folders:
    """One sandbox's own, on the host."""

    files: Path
    home: Path
    scratch: Path  # made for this start, and removed after it
    is_project: bool = False  # `files` is the user's, so it also appears under its own path
    volume: str | None = None  # the workspace whose volume has them instead, in a cluster


@dataclass(frozen=True)
class Runtime:
    """How ToolScore's code is run inside."""

    python: str
    packages: Mapping[str, str]
    libraries: list[str]

    @classmethod
    def of_image(cls) -> "Runtime":
        packages = {name: f"{PLACE}/{name}" for name in ("toolscore", "toolscore_servers")}
        return cls("python3", packages, [f"{PLACE}/libraries"])

    def command(self, module: str, *arguments: str) -> list[str]:
        places = json.dumps({"packages": self.packages, "libraries": self.libraries})
        start = f"{self.packages['toolscore']}/sandbox/inside/start.py"
        return [self.python, "-I", "-S", "-X", "utf8", start, places, module, *arguments]


class Backend(Protocol):
    name: str
    confines: bool
    runtime: Runtime

    @property
    def limiter(self) -> str:
        """What holds a sandbox to its memory and process caps."""

    async def start(self, plan: Plan, folders: Folders, on_stdout: Sink, on_stderr: Sink) -> Process:
        """Start the supervisor. Stopping it ends all else in the sandbox, except in a pod."""

    async def close(self) -> None: ...


def arrange(folders: Folders, others: Iterable[Mount]) -> list[Mount]:
    """Every mount of one sandbox, outer ones first."""
    own = [Mount(folders.files, WORKSPACE, True), Mount(folders.home, HOME, True)]
    own += [Mount(folders.scratch / "tmp", "/tmp", True)]
    own += [Mount.in_place(folders.files, writable=True)] if folders.is_project else []
    wanted = [each for each in others if _is_unchanged(each)]
    mounts = {each.target: each for each in (*wanted, *own)}
    for outer in [each for each in mounts.values() if each.writable]:
        for inner in wanted:
            if inner.source != outer.source and is_within(inner.source, outer.source):
                for pin in _pins(outer, inner):
                    if pin.target not in mounts or not pin.writable:
                        mounts[pin.target] = pin
    ordered = sorted(mounts.values(), key=lambda each: PurePosixPath(each.target).parts)
    _refuse_planted_targets(ordered)
    return ordered


def masks(plan: Plan, mounts: Iterable[Mount]) -> list[str]:
    """Where a folder that must stay hidden would show through a mount of one around it."""
    return [each.place_of(path) for each in mounts for path in plan.hidden if is_within(path, each.source)]


def _is_unchanged(mount: Mount) -> bool:
    if Path(os.path.realpath(mount.source)) != mount.source:
        raise Failure(f"{mount.source} has become a link since it was mounted. Check it, and launch again.")
    return mount.source.exists()


def _pins(outer: Mount, inner: Mount) -> Iterator[Mount]:
    """A mount point cannot be renamed, so making one of each folder on the way keeps a link from taking its place."""
    for path in inner.source.parents[: len(inner.source.parts) - len(outer.source.parts) - 1]:
        yield Mount(path, outer.place_of(path), True)
    yield inner._replace(target=outer.place_of(inner.source))


def _refuse_planted_targets(mounts: list[Mount]) -> None:
    for outer in mounts:
        for inner in mounts if outer.writable else ():
            if PurePosixPath(inner.target).is_relative_to(outer.target):
                place = outer.source / PurePosixPath(inner.target).relative_to(outer.target)
                if Path(os.path.realpath(place)) != place:
                    raise Failure(f"A link is in the way of the mount at {inner.target}. Remove it: {place}")

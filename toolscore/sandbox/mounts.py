"""Which folders of the host a sandbox sees, and where."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from toolscore.common.errors import Failure
from toolscore.common.paths import is_within

WORKSPACE = "/workspace"
HOME = "/home/sandbox"
MODEL = "/opt/toolscore/model"


class Mount(NamedTuple):
    source: Path  # with no link in it
    target: str
    writable: bool = False

    @classmethod
    def in_place(cls, path: Path, *, writable: bool = False) -> "Mount":
        return cls(Path(os.path.realpath(path)), PurePosixPath("/", *path.parts[1:]).as_posix(), writable)

    def target_of(self, inner: Path) -> str:
        return str(PurePosixPath(self.target, *inner.parts[len(self.source.parts) :]))


@dataclass(frozen=True)
class SandboxFolders:
    """One sandbox's own, on the host."""

    files: Path
    home: Path
    scratch: Path  # made for this start, and removed after it
    is_project: bool = False  # `files` is the user's, so it also appears under its own path
    owner: str | None = None  # the workspace that they belong to, if any


def arrange_mounts(folders: SandboxFolders, others: Iterable[Mount]) -> list[Mount]:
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


def _is_unchanged(mount: Mount) -> bool:
    if Path(os.path.realpath(mount.source)) != mount.source:
        raise Failure(f"{mount.source} has become a link since it was mounted. Check it, and launch again.")
    return mount.source.exists()


def _pins(outer: Mount, inner: Mount) -> Iterator[Mount]:
    """A mount point cannot be renamed, so making one of each folder on the way keeps a link from taking its place."""
    for path in inner.source.parents[: len(inner.source.parts) - len(outer.source.parts) - 1]:
        yield Mount(path, outer.target_of(path), True)
    yield inner._replace(target=outer.target_of(inner.source))


def _refuse_planted_targets(mounts: list[Mount]) -> None:
    for outer in mounts:
        for inner in mounts if outer.writable else ():
            if PurePosixPath(inner.target).is_relative_to(outer.target):
                place = outer.source / PurePosixPath(inner.target).relative_to(outer.target)
                if Path(os.path.realpath(place)) != place:
                    raise Failure(f"A link is in the way of the mount at {inner.target}. Remove it: {place}")

"""How commands change a manifest, or another client's file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolscore.manifest.json_file import JsonFile
from toolscore.manifest.sources import DEFAULT_MANIFEST, MANIFEST_NAME, absolute, find_manifest
from toolscore.manifest.trust import WritablePathTrust
from toolscore.store.home import Home


def manifest_to_edit(manifests: list[Path] | None) -> Path:
    """The last one named, else the one that `launch` would take, else a new one here."""
    if manifests:
        return absolute(manifests[-1])
    return find_manifest(Home.locate().path) or absolute(MANIFEST_NAME)


@contextmanager
def edit_file(path: Path, if_missing: str = "{}\n", *, is_manifest: bool = True) -> Iterator[JsonFile]:
    """Commands that run side by side take turns, so that none undoes another's edit."""
    from filelock import FileLock

    with FileLock((home := Home.locate()).folder("locks") / "editing"):
        yield JsonFile(path, if_missing, WritablePathTrust(home.path) if is_manifest else None)


def default_manifest_text() -> str:
    return DEFAULT_MANIFEST.read_text(encoding="utf-8")

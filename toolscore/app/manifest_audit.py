"""Telling the audit log about each manifest that the gateway applies."""

import asyncio
import hashlib
import logging
from collections import deque
from contextlib import suppress
from pathlib import Path

from toolscore.authoring.source_files import neighbours_imported, source_or_nothing
from toolscore.common.errors import Failure
from toolscore.common.tasks import Background
from toolscore.common.text import iso_time
from toolscore.common.threads import in_turn
from toolscore.manifest.loader import Manifest
from toolscore.manifest.snapshot import take_snapshot
from toolscore.manifest.sources import DEFAULT_MANIFEST, Sources
from toolscore.store.actors import UNKNOWN, Actor
from toolscore.store.cipher import derive_key
from toolscore.store.manifest_changes import AppliedManifest, ManifestChanges
from toolscore.store.store import Store

logger = logging.getLogger("toolscore")

RETRY_SECONDS = 2.0


class ManifestAudit:
    """Records the applied manifests in order. While the store is unavailable, it keeps them and tries again."""

    def __init__(self, store: Store, background: Background) -> None:
        self._home = store.home
        self._changes = ManifestChanges(store.database, store.audit)
        self._background = background
        self._previous: str | None = None
        self._unrecorded: deque[AppliedManifest] = deque()

    async def record(self, sources: Sources, manifest: Manifest) -> None:
        """Call this for one manifest at a time. A replay and a manifest that is a Python value have no file to edit."""
        if sources.flags.replay or sources.inline is not None:
            return
        applied = await in_turn("the manifest", self._describe, sources, manifest)
        self._previous = applied.snapshot.digest
        if self._unrecorded:
            self._unrecorded.append(applied)
            return
        try:
            await asyncio.to_thread(self._changes.record, applied)
        except Failure as failure:
            logger.warning("Any edit of the manifest will be in the audit log once the store works again. %s", failure)
            self._unrecorded.append(applied)
            self._background.spawn(self._retry())

    async def _retry(self) -> None:
        while self._unrecorded:
            await asyncio.sleep(RETRY_SECONDS)
            with suppress(Failure):
                while self._unrecorded:
                    await asyncio.to_thread(self._changes.record, self._unrecorded[0])
                    self._unrecorded.popleft()

    def _describe(self, sources: Sources, manifest: Manifest) -> AppliedManifest:
        files, digests = {}, {}
        if manifest.hooks:
            files["hooks"] = Path(manifest.hooks.settings.target)
            digests["hooks"] = _digest_with_imports(files["hooks"], manifest.hooks.fingerprint)
        if lock := sources.lock_path:
            with suppress(OSError, ValueError, Failure):
                text = manifest.trust.read_text(lock).text
                files[lock.name], digests[lock.name] = lock, hashlib.sha256(text.encode()).hexdigest()[:16]
        details = {"noticed": "while running" if self._previous else "at start"}
        edited = max((each for each in sources.manifests if each != DEFAULT_MANIFEST), key=_modified, default=None)
        if edited:
            details |= {"file": str(edited), "modified": iso_time(_modified(edited))}
        return AppliedManifest(
            source=sources.identity,
            name=str(sources),
            snapshot=take_snapshot(manifest, digests, derive_key(self._home, "audit")),
            previous=self._previous,
            max_age=manifest.settings.audit.max_age_days * 86400,
            owner=Actor.file_owner(edited) if edited else UNKNOWN,
            details=details,
            file_owners={name: Actor.file_owner(path) for name, path in files.items()},
        )


def _digest_with_imports(script: Path, fingerprint: str) -> str:
    """A list that the hooks import from a file beside them is as much a guardrail as their own code."""
    digest = hashlib.sha256(fingerprint.encode())
    for module in neighbours_imported(script):
        for path in sorted(module.rglob("*.py")) if module.is_dir() else [module]:
            digest.update(source_or_nothing(path).encode(errors="replace"))
    return digest.hexdigest()[:16]


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0

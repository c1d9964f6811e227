"""Applying edits to the manifest, and to the files and secrets that it names, while the gateway runs."""

import asyncio
import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import watchfiles

from toolscore.app.core import Core
from toolscore.gateway.status import manifest_warnings
from toolscore.kit.sources import python_files
from toolscore.manifest.errors import Problem

logger = logging.getLogger("toolscore")

# Events only wake the watcher; what counts is a file's own state. This often it looks regardless,
# which covers network drives, replaced folders and edits made while it was not yet watching.
LOOK_MILLISECONDS = 1000

Stamps = dict[Path, object]


def _stamp(path: Path) -> object:
    try:
        if path.is_dir():
            return python_files(path)
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class Reloader:
    def __init__(self, core: Core) -> None:
        self.problems: list[Problem] = []  # of an edit that was not applied
        self._core = core
        self._named: set[Path] = set()
        self._seen: Stamps = {}
        self._stopped = asyncio.Event()

    async def load(self) -> None:
        """The first reading. Unlike a later one, it raises."""
        self._seen = self._look()
        manifest, locked = await asyncio.to_thread(self._core.read)
        for note in manifest.checked().notes:
            logger.warning("%s", note)
        self._named = manifest.files
        self._core.apply(manifest, locked)
        await self._core.hub.additions.follow()
        self._seen = {**self._look(), **self._seen}

    async def run(self) -> None:
        while not self._stopped.is_set():
            folders = self._folders()
            try:
                await self._watch(folders)
            except (OSError, RuntimeError):  # no watches to be had, or a folder has just gone
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopped.wait(), LOOK_MILLISECONDS / 1000)
                await self._reload_if_changed()

    def stop(self) -> None:
        self._stopped.set()

    async def _watch(self, folders: set[Path]) -> None:
        changes = watchfiles.watch(  # `awatch` loads anyio, which takes a twentieth of a launch
            *folders,
            watch_filter=None,
            recursive=False,
            debounce=400,
            stop_event=self._stopped,
            rust_timeout=LOOK_MILLISECONDS,
            yield_on_timeout=True,
        )
        thread, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()
        try:
            while await loop.run_in_executor(thread, next, changes, None) is not None:
                await self._reload_if_changed()
                if self._folders() != folders:
                    return
        finally:
            thread.submit(changes.close)
            thread.shutdown(wait=False)

    async def _reload_if_changed(self) -> None:
        before, self._seen = self._seen, self._look()
        servers = self._core.hub.fleet.servers.values()
        edited = any(before.get(path, stamp) != stamp for path, stamp in self._seen.items())
        if not edited and (self.problems or not any(server.listing.sources_changed for server in servers)):
            return
        self._core.follow_sources()
        manifest, locked = await asyncio.to_thread(self._core.read)
        self._named = manifest.files | self._core.manifest.files
        self._seen = {**self._look(), **self._seen}
        if manifest.problems:
            if manifest.problems != self.problems:
                report = "\n".join(map(str, manifest.problems))
                logger.error("The edit was not applied; what was serving before still is.\n%s", report)
        else:
            for note in manifest.notes:
                if note not in self._core.manifest.notes:
                    logger.warning("%s", note)
            known = await asyncio.to_thread(manifest_warnings, self._core.hub)
            if (done := self._core.apply(manifest, locked)) or self.problems:
                logger.info("Reloaded: %s.", ", ".join(done) or "no server changed")
            self._core.hub.fleet.retry_failed()
            for warning in await asyncio.to_thread(manifest_warnings, self._core.hub):
                if warning not in known:
                    logger.warning("%s", warning)
        self.problems = manifest.problems
        self._core.hub.rejected_edit = [str(problem) for problem in manifest.problems]

    def _files(self) -> set[Path]:
        core = self._core
        imported = {Path(each) for server in core.hub.fleet.servers.values() for each in server.listing.sources}
        own = [
            core.store.home.secrets_stamp,
            core.manifest.exposure.path,
            core.sources.lock_path,
            *core.sources.paths,
            *core.sources.awaited,
        ]
        return self._named | imported | set(filter(None, own))

    def _look(self) -> Stamps:
        return {path: _stamp(path) for path in self._files()}

    def _folders(self) -> set[Path]:
        return {folder for path in self._files() if (folder := path if path.is_dir() else path.parent).is_dir()}

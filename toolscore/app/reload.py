"""Applying edits to the manifest, and to the files and secrets that it names, while the gateway runs."""

import asyncio
import contextlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import watchfiles

from toolscore.app.runtime import Runtime
from toolscore.authoring.source_files import python_files
from toolscore.common.threads import in_thread, in_turn
from toolscore.manifest.loader import Manifest

logger = logging.getLogger("toolscore")

# File events only wake the watcher, which then compares each file's size and time. It also does so this often with
# no event, which covers network drives, replaced folders and edits made before it began to watch.
POLL_MILLISECONDS = 1000

FileStates = dict[Path, object]


def _file_state(path: Path) -> object:
    try:
        if path.is_dir():
            return python_files(path)
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class Reloader:
    """Watches the manifest and the files that it names, and applies each valid edit to the runtime."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._manifest_files: set[Path] = set()
        self._seen: FileStates = {}
        self._stopped = asyncio.Event()

    async def load(self) -> None:
        """Read and apply the manifest for the first time. Unlike a reload, this raises if the manifest has problems."""
        self._seen = self._file_states()
        manifest = await asyncio.to_thread(self._runtime.read_manifest)
        for note in manifest.checked().notes:
            logger.warning("%s", note)
        self._manifest_files = manifest.files
        self._runtime.apply(manifest)
        await self._runtime.manifest_audit.record(self._runtime.sources, manifest)
        self._log_path_warnings(earlier={})
        await self._runtime.agent_servers.refresh()
        self._seen = {**self._file_states(), **self._seen}

    async def run(self) -> None:
        while not self._stopped.is_set():
            folders = self._folders()
            try:
                await self._watch(folders)
            except (OSError, RuntimeError):  # no watches to be had, or a folder has just gone
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stopped.wait(), POLL_MILLISECONDS / 1000)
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
            rust_timeout=POLL_MILLISECONDS,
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
        runtime = self._runtime
        before, self._seen = self._seen, self._file_states()
        is_edited = any(before.get(path, state) != state for path, state in self._seen.items())
        earlier_problems = runtime.status.rejected_edit
        if not is_edited:
            servers = runtime.servers.by_name.values()
            if earlier_problems or not any(server.sources_changed for server in servers):
                return
        runtime.update_sources()
        manifest = await in_thread(runtime.read_manifest)
        self._manifest_files = manifest.files | runtime.manifest.files
        self._seen = {**self._file_states(), **self._seen}
        if not manifest.problems:
            await self._apply(manifest, after_rejection=bool(earlier_problems))
        elif manifest.problems != earlier_problems:
            report = "\n".join(map(str, manifest.problems))
            logger.error("The edit was not applied; what was serving before still is.\n%s", report)
        runtime.status.note_edit(manifest.problems)

    async def _apply(self, manifest: Manifest, *, after_rejection: bool) -> None:
        """Only the notes and warnings that this edit brought are logged."""
        runtime = self._runtime
        for note in manifest.notes:
            if note not in runtime.manifest.notes:
                logger.warning("%s", note)
        earlier_warnings = await in_turn("the manifest", runtime.status.manifest_warnings)
        earlier_paths = runtime.status.path_warnings
        changes = runtime.apply(manifest)
        self._log_path_warnings(earlier_paths)
        if changes or after_rejection:
            logger.info("Reloaded: %s.", ", ".join(changes) or "no server changed")
        runtime.servers.retry_failed()
        for warning in await in_turn("the manifest", runtime.status.manifest_warnings):
            if warning not in earlier_warnings:
                logger.warning("%s", warning)
        await runtime.manifest_audit.record(runtime.sources, manifest)

    def _log_path_warnings(self, earlier: dict[str, list[str]]) -> None:
        for server, warnings in self._runtime.status.path_warnings.items():
            for warning in warnings:
                if warning not in earlier.get(server, ()):
                    logger.warning("%s: %s", server, warning)

    def _files(self) -> set[Path]:
        runtime = self._runtime
        imported = {Path(each) for server in runtime.servers.by_name.values() for each in server.listing.sources}
        own = [
            runtime.store.home.secrets_stamp,
            runtime.manifest.trust.path,
            runtime.sources.lock_path,
            *runtime.sources.paths,
            *runtime.sources.awaited,
        ]
        return self._manifest_files | imported | set(filter(None, own))

    def _file_states(self) -> FileStates:
        return {path: _file_state(path) for path in self._files()}

    def _folders(self) -> set[Path]:
        return {folder for path in self._files() if (folder := path if path.is_dir() else path.parent).is_dir()}

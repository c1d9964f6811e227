"""The servers that agents have created or installed, kept in line with the store."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from toolscore.common.errors import Failure
from toolscore.common.redaction import Redactor
from toolscore.common.tasks import mark_seen
from toolscore.common.threads import in_thread
from toolscore.manifest.entry import AdditionInfo, ServerEntry
from toolscore.manifest.loader import Manifest
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.manifest.placement import EMPTY_FOLDER
from toolscore.manifest.schema.sandbox import SandboxSettings
from toolscore.manifest.schema.server import server_prefix
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.store.actors import Actor
from toolscore.store.additions import Addition, NameTaken
from toolscore.store.store import Store
from toolscore.upstream.agent_servers.dry_run import DryRunner
from toolscore.upstream.kinds import SERVER_SCHEMA
from toolscore.upstream.log import log_path
from toolscore.upstream.manager import ServerManager

logger = logging.getLogger("toolscore")

POLL_SECONDS = 1.0


class AgentServers:
    """Keeps the servers that agents have added, each an `Addition` in the store, and makes entries of them."""

    def __init__(
        self, store: Store, servers: ServerManager, dry_runner: DryRunner, logs: Path, on_change: Callable[[], object]
    ) -> None:
        """`on_change` is called when `entries` would give something else."""
        self.served: dict[str, Addition] = {}  # by name
        self._store = store
        self._servers = servers
        self._dry_runner = dry_runner
        self._logs = logs
        self._on_change = on_change
        self._is_enabled = False
        self._manifest_prefixes: set[str] = set()
        self._sandbox = SandboxSettings.model_construct()
        self._known: dict[str, Addition] = {}  # by id
        self._adding: dict[str, tuple[Addition, asyncio.Task[None]]] = {}  # by name
        self._hidden: set[str] = set()
        self._lock = asyncio.Lock()

    def configure(self, manifest: Manifest) -> None:
        """Additions are served only if the manifest names the registry, and never under a name that it uses."""
        self._is_enabled = manifest.registry is not None
        self._manifest_prefixes = {server_prefix(name).lower() for name in manifest.servers}
        self._sandbox = manifest.sandbox

    def entries(self) -> tuple[dict[str, ServerEntry], dict[str, ServerDefinitions]]:
        """The entries to serve, and the definitions that were stored with them, both by name."""
        wanted = list(self._known.values()) if self._is_enabled else []
        self.served = {
            each.name: each for each in wanted if each.content and each.label.lower() not in self._manifest_prefixes
        }
        hidden = {each.name for each in wanted} - self.served.keys()
        for name in sorted(hidden - self._hidden):
            logger.warning(
                "%s is not served: the manifest has a server of that name, or the secret key has changed.", name
            )
        self._hidden = hidden
        definitions = {
            name: each.content.offer for name, each in self.served.items() if each.content and each.content.offer
        }
        return {name: self._entry(each) for name, each in self.served.items()}, definitions

    def of_agent(self, agent: str) -> dict[str, Addition]:
        return {each.label: each for each in self._known.values() if each.agent == agent}

    def in_progress(self, agent: str, label: str) -> tuple[Addition, asyncio.Task[None]] | None:
        return self._adding.get(f"{label}@{agent}")

    async def check_name(self, agent: str, label: str) -> None:
        if label.lower() in self._manifest_prefixes:
            raise NameTaken(f'The name "{label}" is taken by another server. Choose another.')
        await asyncio.to_thread(self._store.additions.check_can_add, agent, label)

    async def add(self, addition: Addition) -> None:
        """Keep the server if it starts, and otherwise leave no trace. This goes on even if the caller hangs up."""

        async def try_and_keep() -> None:
            assert addition.content
            try:
                definitions, added_keys = await self._dry_runner.run(self._entry(addition))
                entry = {**addition.content.entry, **added_keys}
                kept = replace(addition, content=msgspec.structs.replace(addition.content, entry=entry))
                definitions = msgspec.structs.replace(definitions, fingerprint=self._entry(kept).fingerprint)
                kept = replace(kept, content=msgspec.structs.replace(addition.content, entry=entry, offer=definitions))
                await asyncio.to_thread(self._store.additions.put, kept)
                origin = {"origin": f"{kept.origin} {kept.version}"} if kept.origin else {}
                action = "addition.install" if kept.origin else "addition.create"
                await self._store.audit.note(Actor.agent(kept.agent), action, kept.name, origin)
            finally:
                del self._adding[addition.name]
                await self._remove_orphans()
            await self.refresh()

        if addition.name in self._adding:
            raise Failure(f'Your server "{addition.label}" is being added by another call. Wait for that.')
        task = asyncio.create_task(try_and_keep())
        self._adding[addition.name] = addition, task
        task.add_done_callback(mark_seen)
        await asyncio.shield(task)

    async def remove(self, addition: Addition) -> None:
        await asyncio.to_thread(self._store.additions.remove, addition)
        await self._store.audit.note(Actor.agent(addition.agent), "addition.remove", addition.name)
        await self.refresh()

    async def refresh(self) -> None:
        """Read what has changed in the store."""
        if not self._is_enabled:
            return
        async with self._lock:
            times = await asyncio.to_thread(self._store.additions.update_times)
            known = {key: each for key, each in self._known.items() if times.get(key) == each.updated}
            if len(known) == len(times) == len(self._known):
                return
            fresh = await asyncio.to_thread(self._store.additions.list_all, times.keys() - known.keys())
            before = self._known
            self._known = known | {each.id: each for each in fresh}
            self._on_change()
        if gone := [each for key, each in before.items() if key not in self._known]:
            self._servers.after_retirements(lambda: self._delete_files(gone))

    async def refresh_if_replicated(self) -> None:
        """An agent may just have added a server through another replica."""
        if self._store.is_shared:
            with suppress(Failure, TimeoutError):
                await asyncio.wait_for(self.refresh(), POLL_SECONDS)

    async def refresh_forever(self) -> None:
        """Poll the store, since commands and other gateways change it too."""
        with suppress(Failure):
            await self._remove_orphans()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Failure):  # the recorder reports a store that is down
                await self.refresh()

    async def close(self) -> None:
        if tasks := [task for _, task in self._adding.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _entry(self, addition: Addition) -> ServerEntry:
        content = addition.content
        assert content
        settings = SERVER_SCHEMA.parse(content.entry)
        has_own_sandbox = settings.sandbox and settings.scope == "shared"
        return ServerEntry(
            addition.name,
            settings,
            self._store.home.path / EMPTY_FOLDER,
            fingerprint=hashlib.sha256(msgspec.json.encode([addition.id, content.entry, content.source])).hexdigest()[
                :16
            ],
            redact=Redactor(content.secrets),
            sandbox_key=self._sandbox.restart_key() if has_own_sandbox else "",
            addition=AdditionInfo(addition.id, addition.agent, addition.label, addition.is_shared, content.source),
        )

    async def _delete_files(self, gone: list[Addition]) -> None:
        for name in {each.name for each in gone} - self.served.keys():
            for suffix in (".log", ".old"):
                log_path(self._logs, name).with_suffix(suffix).unlink(missing_ok=True)
        with suppress(Failure):
            await self._remove_orphans()

    async def _remove_orphans(self) -> None:
        await in_thread(remove_orphaned_folders, self._store, [each.id for each, _ in self._adding.values()])


def remove_orphaned_folders(store: Store, spared: Iterable[str] = ()) -> None:
    """Delete the folders of additions that the store does not have, unless a gateway is still using them."""
    folders = WorkspaceFolders(store.home)
    if present := {*folders.additions()} - {*spared}:
        for orphan in present - store.additions.update_times().keys():
            with suppress(OSError):
                folders.remove(folders.addition_folder(orphan))

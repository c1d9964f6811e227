"""Starting a server once, apart from the others, to see whether it works before it is kept."""

import asyncio
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.process.reaper import Reaper
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.store.store import Store
from toolscore.upstream.definitions.reader import without_secrets
from toolscore.upstream.errors import NeedsLogin
from toolscore.upstream.kinds import create_connector
from toolscore.upstream.log import ServerLog
from toolscore.upstream.server import Server
from toolscore.upstream.supervision.supervised_server import SupervisedServer


class DidNotStart(Failure):
    """A dry run failed. The text continues a sentence that starts with the server's name."""

    def __init__(self, reason: str, *, needs_login: bool, keys_that_may_fix: JsonObject) -> None:
        super().__init__(reason)
        self.needs_login = needs_login
        self.keys_that_may_fix = keys_that_may_fix


class DryRunner:
    """Starts a server, reads its lists and stops it. If that fails, it removes whatever the start downloaded."""

    def __init__(self, store: Store, reaper: Reaper, workspaces: Workspaces) -> None:
        self._store = store
        self._reaper = reaper
        self._workspaces = workspaces

    async def run(self, entry: ServerEntry) -> tuple[ServerDefinitions, JsonObject]:
        """Returns the server's definitions, and the keys that had to be added to its entry."""
        try:
            return await self._start_once(entry), {}
        except DidNotStart as failure:
            added_keys = failure.keys_that_may_fix
            if not added_keys:
                raise
        fixed = replace(entry, settings=entry.settings.model_copy(update=added_keys))
        return await self._start_once(fixed), added_keys

    async def _start_once(self, entry: ServerEntry) -> ServerDefinitions:
        async with AsyncExitStack() as undo:
            with tempfile.TemporaryDirectory() as folder:
                log = ServerLog(Path(folder) / "server.log", entry.redact)
                connector = create_connector(entry, self._store, self._reaper, self._workspaces, log)
                await connector.prepare_dry_run(undo)
                server = _QuietServer(connector, self._workspaces, log, cache=None, events=_IgnoredEvents())
                try:
                    await asyncio.wait([server.discover()])
                    definitions = server.listing.definitions
                    fault = server.fault
                finally:
                    await asyncio.shield(server.stop())
            if definitions is None or server.listing.problems:
                reason = entry.redact("\n".join(server.listing.problems) or str(fault or "did not start."))
                raise DidNotStart(
                    reason,
                    needs_login=isinstance(fault, NeedsLogin),
                    keys_that_may_fix=connector.keys_that_may_fix(reason),
                )
            undo.pop_all()
        return without_secrets(definitions, entry)


class _QuietServer(SupervisedServer):
    def report(self, text: str, *, warn: bool = False) -> None:
        """Nothing goes to the gateway's log, since whoever asked for the dry run gets the error."""


class _IgnoredEvents:
    def definitions_changed(self, server: Server, announced: set[str]) -> None:
        pass

    def logged(self, server: Server, params: JsonObject, owner: str) -> None:
        pass

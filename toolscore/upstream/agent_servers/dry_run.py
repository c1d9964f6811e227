"""Starting a server once, apart from the fleet, to see whether it is worth keeping."""

import asyncio
import re
import shutil
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from toolscore.common.errors import Failure
from toolscore.manifest.entry import ServerEntry
from toolscore.manifest.lockfile import ServerDefinitions
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.definitions.reader import CachedDefinitions, DefinitionsCache, without_secrets
from toolscore.upstream.errors import NeedsLogin
from toolscore.upstream.server import Facilities, Server

# Many packages were written for the first SDK, and do not say so.
_NEEDS_OLD_SDK = re.compile(r"(ModuleNotFound|Import)Error: .*\bmcp\b|AttributeError: '(Server|MCPServer)' object")
_OLD_SDK = "mcp<2"


class DidNotStart(Failure):
    def __init__(self, reason: str, *, needs_login: bool = False) -> None:
        super().__init__(reason)
        self.needs_login = needs_login


class _Candidate(Server):
    def report(self, text: str, *, warn: bool = False) -> None:
        pass  # whoever asked is told


class _Unheard:
    def definitions_changed(self, server: Server, announced: set[str]) -> None:
        pass

    def logged(self, server: Server, params: JsonObject, owner: str) -> None:
        pass


class _Forgetful(DefinitionsCache):
    def write(self, entry: ServerEntry, cached: CachedDefinitions) -> None:
        pass


async def try_server(entry: ServerEntry, facilities: Facilities) -> tuple[ServerDefinitions, JsonObject]:
    """What it offers, and the keys that had to be added to its entry."""
    try:
        return await _start_once(entry, facilities), {}
    except DidNotStart as failure:
        if not (entry.settings.pypi and _NEEDS_OLD_SDK.search(str(failure))):
            raise
    needed = {"requirements": [_OLD_SDK]}
    return await _start_once(replace(entry, settings=entry.settings.model_copy(update=needed)), facilities), needed


async def _start_once(entry: ServerEntry, facilities: Facilities) -> ServerDefinitions:
    async with AsyncExitStack() as undo:
        await _note_downloads(entry, facilities, undo)
        with tempfile.TemporaryDirectory() as logs:
            apart = replace(facilities, logs=Path(logs), events=_Unheard(), cache=_Forgetful(facilities.store.home))
            server = _Candidate(entry, apart)
            try:
                await asyncio.wait([server.discover()])
                definitions, fault = server.listing.definitions, server.fault
            finally:
                await asyncio.shield(server.stop())
        if definitions is None or server.listing.problems:
            reason = "\n".join(server.listing.problems) or str(fault or "did not start.")
            raise DidNotStart(entry.redact(reason), needs_login=isinstance(fault, NeedsLogin))
        undo.pop_all()
    return without_secrets(definitions, entry)


async def _note_downloads(entry: ServerEntry, facilities: Facilities, undo: AsyncExitStack) -> None:
    """What a start leaves outside the server's own sandbox."""
    if image := entry.settings.image:
        from toolscore.upstream.launchers.container import is_pulled, remove_image

        if not await asyncio.to_thread(is_pulled, image):
            undo.push_async_callback(asyncio.to_thread, remove_image, image)
    elif entry.settings.pypi and not entry.settings.sandbox:
        from toolscore.upstream.launchers.python_environment import own_environment_folder

        if not (folder := own_environment_folder(entry, facilities.store.home)).exists():
            undo.push_async_callback(asyncio.to_thread, shutil.rmtree, folder, ignore_errors=True)

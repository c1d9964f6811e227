"""What the gateway does for the `memory` built-in."""

import os
from contextlib import closing
from importlib import import_module

from toolscore.common.environment import DATABASE_URL
from toolscore.common.threads import in_thread
from toolscore.gateway.call import Call
from toolscore.protocol import meta_keys
from toolscore.protocol.messages import JsonObject
from toolscore.store.store import Store


class EpisodeMemories:
    """Gives each episode memories of its own, which start empty and are deleted at its end."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._owners: set[str] = set()  # the episodes that have called the server

    def before_call(self, call: Call, meta: JsonObject) -> None:
        if call.view.identity.is_in_episode:
            self._owners.add(call.view.owner)
            meta[meta_keys.CALLER]["agent"] = call.view.identity.state_owner

    async def delete(self, owner: str) -> None:
        if owner in self._owners:
            await in_thread(self._delete, owner)
            self._owners.discard(owner)

    def _delete(self, owner: str) -> None:
        memory = import_module("toolscore_servers.memory.store")
        store = memory.MemoryStore(self._store.home.path / "memory.db", os.environ.get(DATABASE_URL))
        with closing(store.database):
            store.delete_owner(owner)

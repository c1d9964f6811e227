"""Who holds a key. Answers are reused briefly, so that a call does not wait for the store."""

import asyncio
import hmac
import time

from toolscore.kit.tasks import mark_seen
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, DEFAULT_AGENT, new_key
from toolscore.store.store import Store

TRUSTED_SECONDS = 0.5  # and so the longest that a revoked key goes on working


class Keys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._admin_token = store.home.key(ADMIN_TOKEN).encode()
        store.home.key(AGENT_KEY)
        # For this user's own commands, whose environment may lack the keys that the gateway was given.
        self.local_key, self.local_admin_token = new_key(), new_key()
        self._known: dict[bytes, tuple[str, float]] = {}
        self._looking_up: dict[bytes, asyncio.Future[str | None]] = {}

    async def agent_holding(self, key: bytes) -> str | None:
        known = self._known.get(key)
        if known and time.monotonic() < known[1]:
            return known[0]
        if (lookup := self._looking_up.get(key)) is None:
            lookup = self._looking_up[key] = asyncio.ensure_future(self._look_up(key))
            lookup.add_done_callback(mark_seen)
        return await asyncio.shield(lookup)

    async def agent_named(self, name: str) -> str:
        return await asyncio.to_thread(self._store.agents.named, name)

    def is_admin(self, token: bytes) -> bool:
        return any(hmac.compare_digest(token, each) for each in (self._admin_token, self.local_admin_token.encode()))

    async def _look_up(self, key: bytes) -> str | None:
        began = time.monotonic()
        try:
            agent = await asyncio.to_thread(self._holder, key)
        finally:
            del self._looking_up[key]
        if agent:
            self._known[key] = agent, began + TRUSTED_SECONDS
        else:
            self._known.pop(key, None)
        return agent

    def _holder(self, key: bytes) -> str | None:
        defaults = (self.local_key, self._store.home.key(AGENT_KEY))
        if any(hmac.compare_digest(key, each.encode()) for each in defaults):
            return DEFAULT_AGENT
        return self._store.agents.holder_of(key)

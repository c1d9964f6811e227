"""Who holds a key. Answers are reused briefly, so that a call does not wait for the store."""

import asyncio
import hmac
import time
from typing import TYPE_CHECKING, NamedTuple

from toolscore.kit.errors import Outage
from toolscore.kit.tasks import mark_seen
from toolscore.manifest.agents import JwtSettings
from toolscore.store.agents import hash_key
from toolscore.store.cipher import derive_key
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, DEFAULT_AGENT, new_key
from toolscore.store.store import Store

if TYPE_CHECKING:
    from toolscore.gateway.tokens import Tokens

TRUSTED_SECONDS = 0.5  # and so the longest that a revoked key goes on working
OUTAGE_SECONDS = 300.0  # how long a key that was good is believed while PostgreSQL cannot be asked
PATIENCE_SECONDS = 1.0  # with it, for such a key
RETRY_SECONDS = 2.0
_DELEGATED = b"for:"
_REMEMBERED = 50_000


class BadToken(Exception):
    """The message says what is wrong with it."""


class LacksScope(BadToken):
    pass


class _Known(NamedTuple):
    agent: str
    confirmed: float
    trusted_until: float


class Keys:
    def __init__(self, store: Store) -> None:
        self.jwt: JwtSettings | None = None
        self._store = store
        self._tokens: Tokens | None = None
        self._admin_token = store.home.key(ADMIN_TOKEN).encode()
        # Another agent's key in TOOLSCORE_KEY stays that agent's.
        self._lent_key = key if store.agents.given(key := store.home.key(AGENT_KEY)) else None
        # For this user's own commands, whose environment may lack the keys that the gateway was given.
        self.local_key, self.local_admin_token = (
            # A replica may pass the request on to another.
            f"ts_{derive_key(store.home, purpose).hex()}" if store.is_shared else new_key()
            for purpose in ("local key", "local admin token")
        )
        self._known: dict[bytes, _Known] = {}
        self._looking_up: dict[bytes, asyncio.Future[str | None]] = {}

    async def agent_holding(self, key: bytes) -> str | None:
        known = self._known.get(key)
        if known and time.monotonic() < known.trusted_until:
            return known.agent
        if (lookup := self._looking_up.get(key)) is None:
            lookup = self._looking_up[key] = asyncio.ensure_future(self._look_up(key))
            lookup.add_done_callback(mark_seen)
        if known and self._store.is_shared and time.monotonic() < (last := known.confirmed + OUTAGE_SECONDS):
            await asyncio.wait([lookup], timeout=PATIENCE_SECONDS)
            if not lookup.done() or isinstance(lookup.exception(), Outage):
                if self._known.get(key) is known:
                    self._known[key] = known._replace(trusted_until=min(time.monotonic() + RETRY_SECONDS, last))
                return known.agent
        return await asyncio.shield(lookup)

    async def agent_named(self, name: str) -> str:
        return await asyncio.to_thread(self._store.agents.named, name)

    def on_behalf_of(self, agent: str) -> str:
        """A key for work that the gateway does as that agent. It is shown to nobody but other replicas."""
        return f"{_DELEGATED.decode()}{agent}:{derive_key(self._store.home, f'on behalf of {agent}').hex()}"

    def is_admin(self, token: bytes) -> bool:
        return any(hmac.compare_digest(token, each) for each in (self._admin_token, self.local_admin_token.encode()))

    async def _look_up(self, key: bytes) -> str | None:
        began = time.monotonic()
        try:
            agent = await asyncio.to_thread(self._holder, key)
        except BadToken:
            self._known.pop(key, None)
            raise
        finally:
            del self._looking_up[key]
        if len(self._known) > _REMEMBERED:  # tokens come and go
            newest = sorted(self._known.items(), key=lambda item: item[1].confirmed)[-_REMEMBERED // 2 :]
            self._known = dict(newest)
        if agent:
            self._known[key] = _Known(agent, began, began + TRUSTED_SECONDS)
        else:
            self._known.pop(key, None)
        return agent

    async def revoked_among(self, holders: set[tuple[bytes, str]]) -> set[tuple[bytes, str]]:
        """Of keys that were good, with their agents. A token that has only expired may finish what it began."""

        def check() -> set[tuple[bytes, str]]:
            others = {agent for _, agent in holders} - {DEFAULT_AGENT}
            hashes = self._store.agents.key_hashes(others) if others else {}
            return {(key, agent) for key, agent in holders if not self._still_holds(key, agent, hashes)}

        return await asyncio.to_thread(check)

    def _still_holds(self, key: bytes, agent: str, hashes: dict[str, str]) -> bool:
        if self._delegator(key):
            return agent == DEFAULT_AGENT or agent in hashes
        if agent == DEFAULT_AGENT:
            return self._is_default(key)
        return agent in hashes and (self._is_token(key) or hashes[agent] == hash_key(key))

    def _holder(self, key: bytes) -> str | None:
        if self._is_default(key):
            return DEFAULT_AGENT
        if named := self._delegator(key):
            return named if named == DEFAULT_AGENT or self._store.agents.key_hashes([named]) else None
        if not (self._is_token(key) and (settings := self.jwt)):
            return self._store.agents.holder_of(key)
        if self._tokens is None or self._tokens.settings != settings:
            from toolscore.gateway.tokens import Tokens

            self._tokens = Tokens(settings)
        agent = self._tokens.holder(key)
        if not self._store.agents.admit(agent):
            raise BadToken("its agent has been revoked")
        return agent

    def _is_default(self, key: bytes) -> bool:
        own = {self.local_key, self._store.home.key(AGENT_KEY)} - {self._lent_key}
        return any(hmac.compare_digest(key, each.encode()) for each in own)

    def _delegator(self, key: bytes) -> str | None:
        agent = key.removeprefix(_DELEGATED).partition(b":")[0].decode(errors="replace")
        return (
            agent
            if key.startswith(_DELEGATED) and hmac.compare_digest(key, self.on_behalf_of(agent).encode())
            else None
        )

    def _is_token(self, key: bytes) -> bool:
        return self.jwt is not None and key.count(b".") == 2

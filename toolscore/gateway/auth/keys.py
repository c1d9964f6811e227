"""Finding the agent that a key, a JWT or an access token belongs to."""

import asyncio
import hmac
import time
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from toolscore.common.errors import Outage
from toolscore.common.tasks import mark_seen
from toolscore.common.threads import ThreadPool
from toolscore.gateway.auth.access_tokens import agent_of_access_token, still_granted
from toolscore.gateway.auth.errors import InvalidToken
from toolscore.manifest.schema.agents import JwtSettings
from toolscore.manifest.schema.sign_in import SignInSettings
from toolscore.store.actors import HOME_TOKEN, Actor
from toolscore.store.agents import hash_key
from toolscore.store.cipher import derive_key
from toolscore.store.home import ADMIN_TOKEN, AGENT_KEY, DEFAULT_AGENT, is_named_admin_token, new_key
from toolscore.store.sign_in.grants import ACCESS_PREFIX
from toolscore.store.store import Store

if TYPE_CHECKING:
    from toolscore.gateway.auth.jwt_verifier import JwtVerifier

CACHE_SECONDS = 0.5  # which is also the longest that a revoked key goes on working
REFRESH_SECONDS = 0.3  # after which a key in use is checked again in the background, so that no call waits for that
OUTAGE_SECONDS = 300.0  # how long a key that was valid is still accepted while PostgreSQL is down
STORE_TIMEOUT_SECONDS = 1.0  # how long such a key waits for PostgreSQL
RETRY_SECONDS = 2.0
_DELEGATED = b"for:"
_MAX_CACHED = 50_000
# Anyone can send keys that are new, and a JWT may wait for its issuer. Neither must delay a key that is in use.
_KNOWN_KEYS, _NEW_KEYS, _JWTS = ThreadPool("known keys", 2), ThreadPool("new keys", 4), ThreadPool("jwts", 8)

# A key and, if it is a token that may be valid on only some routes, the MCP route that it was sent to.
_Credential: TypeAlias = tuple[bytes, str | None]


class _CacheEntry(NamedTuple):
    agent: str
    confirmed: float
    trusted_until: float
    refresh_at: float


class KeyChecker:
    """Checks agents' keys and tokens, and the admin token. Answers are cached, so calls seldom wait for the store."""

    def __init__(self, store: Store) -> None:
        self.jwt: JwtSettings | None = None
        self.sign_in: SignInSettings | None = None
        self._store = store
        self._verifier: JwtVerifier | None = None
        self._admin_token = store.home.key(ADMIN_TOKEN).encode()
        home_key = store.home.key(AGENT_KEY)
        # If TOOLSCORE_KEY holds another agent's key, that key must not become the default agent's.
        self._other_agents_key = home_key if store.agents.find_by_key(home_key) else None
        # For this user's own commands, whose environment may lack the keys that the gateway was given.
        self.local_key = _local_credential(store, "local key")
        self.local_admin_token = _local_credential(store, "local admin token")
        self._cache: dict[_Credential, _CacheEntry] = {}
        self._lookups: dict[_Credential, asyncio.Future[str | None]] = {}

    def configure(self, jwt: JwtSettings | None, sign_in: SignInSettings | None) -> None:
        self.jwt = jwt
        self.sign_in = sign_in

    async def agent_for_key(self, text: bytes, mcp_path: str | None = None) -> str | None:
        """`mcp_path` is the request's path, if that is an MCP route."""
        key = text, mcp_path if b"." in text else None
        cached = self._cache.get(key)
        if cached and time.monotonic() < cached.refresh_at:
            return cached.agent
        if (lookup := self._lookups.get(key)) is None:
            lookup = self._lookups[key] = asyncio.ensure_future(self._look_up(key))
            lookup.add_done_callback(mark_seen)
        if cached and time.monotonic() < cached.trusted_until:
            return cached.agent
        if cached and self._store.is_shared and time.monotonic() < (last := cached.confirmed + OUTAGE_SECONDS):
            await asyncio.wait([lookup], timeout=STORE_TIMEOUT_SECONDS)
            if not lookup.done() or isinstance(lookup.exception(), Outage):
                if self._cache.get(key) is cached:
                    retry_at = min(time.monotonic() + RETRY_SECONDS, last)
                    self._cache[key] = cached._replace(trusted_until=retry_at, refresh_at=retry_at)
                return cached.agent
        return await asyncio.shield(lookup)

    async def agent_named(self, name: str) -> str:
        return await asyncio.to_thread(self._store.agents.resolve_name, name)

    def on_behalf_of(self, agent: str) -> str:
        """A key for work that the gateway does as that agent. It is shown to nobody but other replicas."""
        return f"{_DELEGATED.decode()}{agent}:{derive_key(self._store.home, f'on behalf of {agent}').hex()}"

    async def admin_for_token(self, token: bytes) -> Actor | None:
        """The administrator who has this token, named or not."""
        if self.is_home_admin(token):
            return HOME_TOKEN
        if not is_named_admin_token(token.decode(errors="replace")):
            return None
        name = await _NEW_KEYS.run(self._store.admins.authenticate, token)
        return Actor.admin(name) if name else None

    def is_local(self, credential: bytes) -> bool:
        """Whether it is one that only commands on the gateway's own machine have."""
        return any(hmac.compare_digest(credential, each.encode()) for each in (self.local_key, self.local_admin_token))

    def is_home_admin(self, token: bytes) -> bool:
        return any(hmac.compare_digest(token, each) for each in (self._admin_token, self.local_admin_token.encode()))

    async def _look_up(self, key: _Credential) -> str | None:
        began = time.monotonic()
        threads = _JWTS if self._is_jwt(key[0]) else _KNOWN_KEYS if key in self._cache else _NEW_KEYS
        try:
            agent = await threads.run(self._find_agent, *key)
        except InvalidToken:
            self._cache.pop(key, None)
            raise
        finally:
            del self._lookups[key]
        if len(self._cache) > _MAX_CACHED:  # tokens come and go
            newest = sorted(self._cache.items(), key=lambda item: item[1].confirmed)[-_MAX_CACHED // 2 :]
            self._cache = dict(newest)
        if agent:
            self._cache[key] = _CacheEntry(agent, began, began + CACHE_SECONDS, began + REFRESH_SECONDS)
        else:
            self._cache.pop(key, None)
        return agent

    async def revoked_among(self, holders: set[tuple[bytes, str]]) -> set[tuple[bytes, str]]:
        """Which of these keys, each given with its agent, have been revoked. A token that has only expired has not."""

        def check() -> set[tuple[bytes, str]]:
            others = {agent for _, agent in holders} - {DEFAULT_AGENT}
            hashes = self._store.agents.key_hashes(others) if others else {}
            tokens = [key for key, _ in holders if key.startswith(ACCESS_PREFIX)]
            granted = still_granted(self._store.grants, self.sign_in, tokens)
            rest = [(key, agent) for key, agent in holders if key not in granted]
            return {(key, agent) for key, agent in rest if not self._is_still_valid(key, agent, hashes)}

        return await asyncio.to_thread(check)

    def _is_still_valid(self, key: bytes, agent: str, hashes: dict[str, str]) -> bool:
        if self._delegator(key):
            return agent == DEFAULT_AGENT or agent in hashes
        if agent == DEFAULT_AGENT:
            return self._is_default(key)
        return agent in hashes and (self._is_jwt(key) or hashes[agent] == hash_key(key))

    def _find_agent(self, key: bytes, mcp_path: str | None) -> str | None:
        if self._is_default(key):
            return DEFAULT_AGENT
        if named := self._delegator(key):
            return named if named == DEFAULT_AGENT or self._store.agents.key_hashes([named]) else None
        if key.startswith(ACCESS_PREFIX) and (sign_in := self.sign_in):
            return agent_of_access_token(self._store.grants, sign_in, key, mcp_path)
        if not (self._is_jwt(key) and (settings := self.jwt)):
            return self._store.agents.authenticate(key)
        if self._verifier is None or self._verifier.settings != settings:
            from toolscore.gateway.auth.jwt_verifier import JwtVerifier

            self._verifier = JwtVerifier(settings)
        agent = self._verifier.agent_of(key, mcp_path)
        if not self._store.agents.admit(agent):
            raise InvalidToken("its agent has been revoked")
        return agent

    def _is_default(self, key: bytes) -> bool:
        own = {self.local_key, self._store.home.key(AGENT_KEY)} - {self._other_agents_key}
        return any(hmac.compare_digest(key, each.encode()) for each in own)

    def _delegator(self, key: bytes) -> str | None:
        """The agent, if this key was made by `on_behalf_of`."""
        if not key.startswith(_DELEGATED):
            return None
        agent = key.removeprefix(_DELEGATED).partition(b":")[0].decode(errors="replace")
        return agent if hmac.compare_digest(key, self.on_behalf_of(agent).encode()) else None

    def _is_jwt(self, key: bytes) -> bool:
        return self.jwt is not None and key.count(b".") == 2


def _local_credential(store: Store, purpose: str) -> str:
    """Replicas all derive the same one, because one of them may pass a request on to another."""
    return f"ts_{derive_key(store.home, purpose).hex()}" if store.is_shared else new_key()

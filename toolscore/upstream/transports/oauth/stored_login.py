"""What the gateway uses of a remote server's login: its token, and a note of what the next login must ask for."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import httpx2

from toolscore.common import shell_words
from toolscore.common.errors import Failure
from toolscore.upstream.errors import NeedsLogin
from toolscore.upstream.transports.challenges import lacks_scope, required_scopes
from toolscore.upstream.transports.oauth.secret_names import LAST_CHALLENGE, WANTED_SCOPES, has_tokens, secret_prefix

if TYPE_CHECKING:
    from toolscore.common.recent_secrets import RecentSecrets
    from toolscore.store.secrets import SecretStore
    from toolscore.store.store import Store
    from toolscore.upstream.transports.oauth.client import OAuthLogin

TOKEN_CACHE_SECONDS = 5.0  # so that a call need not read the store
MAX_WANTED_SCOPES = 100


@dataclass(frozen=True)
class _CachedToken:
    token: str | None
    stamp: int
    until: float


def _modification_time(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


class StoredLogin:
    """The `TokenSource` of a "url" server. It loads the OAuth client once there is a login to use."""

    def __init__(
        self, server_name: str, url: str, store: "Store", load: Callable[[], "OAuthLogin"], *, needs_browser: bool
    ) -> None:
        self._command = f"`toolscore login {shell_words.quote(server_name)}`"
        self._remedy = f"run {self._command}"
        self._url = url
        self._prefix = secret_prefix(url)
        self._secrets = store.secrets
        self._stamp = store.home.secrets_stamp
        self._load = load
        self._needs_browser = needs_browser
        self._oauth: OAuthLogin | None = None
        self._loading = asyncio.Lock()
        self._cached: _CachedToken | None = None

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        cached, stamp = self._cached, _modification_time(self._stamp)  # a login or a logout changes the stamp
        if rejection is None and cached and cached.stamp == stamp and time.monotonic() < cached.until:
            return cached.token
        async with self._loading:
            # The import takes a second, which must not hold up other calls.
            self._oauth = self._oauth or await asyncio.to_thread(self._load_if_usable)
        if self._oauth is None:
            self._cached = _CachedToken(None, stamp, math.inf)
            return None
        token = await self._oauth.token(rejection)
        # After a refusal the store is read again, since its token may be good for other requests.
        self._cached = _CachedToken(token, stamp, time.monotonic() + TOKEN_CACHE_SECONDS) if token else None
        return token

    async def refused(self, rejection: httpx2.Response) -> str:
        if not self._needs_browser:
            if lacks_scope(rejection):
                return 'Add that to "oauth.scopes" in the manifest, and see that its client is allowed it.'
            return f'Check its "oauth" in the manifest; {self._command} tests it.'
        try:
            if lacks_scope(rejection):
                return await self._step_up(required_scopes(rejection))
            await asyncio.to_thread(self._note_challenge, rejection.headers.get("www-authenticate", ""))
        except Failure as error:
            return str(error)
        return self._after_refusal()

    def _after_refusal(self) -> str:
        return f'Run {self._command}, or give it a key in "headers".'

    async def _step_up(self, scopes: list[str]) -> str:
        if not scopes:
            return f'It does not say which. Add them to "oauth.scopes" in the manifest, then {self._remedy}.'
        await asyncio.to_thread(self._note_scopes, scopes)
        if self._oauth and await self._oauth.has_asked_for(scopes):
            return "The last login asked for that already, so another will not help until your account is allowed it."
        return f"{self._remedy[0].upper()}{self._remedy[1:]} to add that to the login, then call again."

    def _load_if_usable(self) -> "OAuthLogin | None":
        return self._load() if not self._needs_browser or has_tokens(self._url, self._secrets) else None

    def _note_challenge(self, header: str) -> None:
        """A server that wants a login only for certain tools shows its challenge to nobody but their callers."""
        name = self._prefix + LAST_CHALLENGE
        if header and header != (earlier := self._secrets.get(name)):
            self._secrets.swap(name, earlier, header)

    def _note_scopes(self, scopes: list[str]) -> None:
        name = self._prefix + WANTED_SCOPES
        while True:  # parallel calls may each add their own
            earlier = self._secrets.get(name)
            wanted = " ".join(list(dict.fromkeys([*(earlier or "").split(), *scopes]))[:MAX_WANTED_SCOPES])
            if wanted == earlier or self._secrets.swap(name, earlier, wanted):
                return


class AgentLogin(StoredLogin):
    """The `TokenSource` of one agent's own connection."""

    def __init__(
        self, url: str, store: "Store", own: "SecretStore", load: Callable[[], "OAuthLogin"], recent: "RecentSecrets"
    ) -> None:
        super().__init__("", url, store, load, needs_browser=True)
        self._secrets = own
        self._remedy = "log in again"
        self._recent = recent

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        self._cached = None  # another replica may have renewed it
        if token := await super().token(rejection):
            self._recent.note(f"token for {self._url}", [token])
        elif rejection is None:  # a server that also answers strangers would seem to act for the agent
            raise NeedsLogin(f"needs login. {self._after_refusal()}")
        return token

    def _after_refusal(self) -> str:
        return "Your login has expired or been revoked."

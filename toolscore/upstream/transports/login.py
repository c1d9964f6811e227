"""Whether a remote server has a stored login. The SDK is loaded only for one that does."""

import asyncio
import hashlib
import shlex

import httpx2

from toolscore.manifest.entry import ServerEntry
from toolscore.store.store import Store
from toolscore.upstream.transports.http import TokenSource


def secret_prefix(url: str) -> str:
    """Tokens belong to an address, not to a server's name, so that editing "url" cannot redirect them."""
    return f"oauth/{hashlib.sha256(url.encode()).hexdigest()[:16]}/"


def login_advice(entry: ServerEntry) -> str:
    return f'Run `toolscore login {shlex.quote(entry.name)}`, or give it a key in "headers".'


class NoLogin:
    def __init__(self, entry: ServerEntry) -> None:
        self.advice = login_advice(entry)

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        return None


async def login_for(entry: ServerEntry, store: Store) -> TokenSource | None:
    if any(name.lower() == "authorization" for name in entry.settings.headers):
        return None
    prefix = secret_prefix(entry.settings.url or "")
    if not any(name.startswith(prefix) for name in await asyncio.to_thread(store.secrets.list)):
        return NoLogin(entry)

    def load() -> TokenSource:
        from toolscore.upstream.transports.oauth import OAuthLogin

        return OAuthLogin(entry, store.secrets)

    return await asyncio.to_thread(load)  # the import takes a second, which calls should not feel

"""Whether a remote server has a stored login. The SDK is loaded only for one that does."""

import asyncio
import hashlib
import shlex

import httpx2

from toolscore.manifest.entries import Entry
from toolscore.store.store import Store
from toolscore.upstream.http import Login


def secret_prefix(url: str) -> str:
    """Tokens belong to an address, not to a server's name, so that editing "url" cannot redirect them."""
    return f"oauth/{hashlib.sha256(url.encode()).hexdigest()[:16]}/"


def login_advice(entry: Entry) -> str:
    return f'Run `toolscore login {shlex.quote(entry.name)}`, or give it a key in "headers".'


class NoLogin:
    def __init__(self, entry: Entry) -> None:
        self.advice = login_advice(entry)

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        return None


async def login_for(entry: Entry, store: Store) -> Login | None:
    if any(name.lower() == "authorization" for name in entry.settings.headers):
        return None
    prefix = secret_prefix(entry.settings.url or "")
    if not any(name.startswith(prefix) for name in await asyncio.to_thread(store.secrets.list)):
        return NoLogin(entry)

    def load() -> Login:
        from toolscore.upstream.oauth import OAuthLogin

        return OAuthLogin(entry, store.secrets)

    return await asyncio.to_thread(load)  # the import takes a second, which calls should not feel

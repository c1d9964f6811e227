"""Where a remote server's login is stored. This is apart from `oauth`, whose SDK is slow to import."""

import hashlib
import shlex

import httpx2

from toolscore.store.secrets import SecretStore


def secret_prefix(url: str) -> str:
    """Tokens belong to an address, not to a server's name, so that editing "url" cannot redirect them."""
    return f"oauth/{hashlib.sha256(url.encode()).hexdigest()[:16]}/"


def has_stored_login(url: str, secrets: SecretStore) -> bool:
    prefix = secret_prefix(url)
    return any(name.startswith(prefix) for name in secrets.list())


def login_advice(server_name: str) -> str:
    return f'Run `toolscore login {shlex.quote(server_name)}`, or give it a key in "headers".'


class NoLogin:
    """The `TokenSource` of a server that nobody has logged in to."""

    def __init__(self, server_name: str) -> None:
        self.advice = login_advice(server_name)

    async def token(self, rejection: httpx2.Response | None = None) -> str | None:
        return None

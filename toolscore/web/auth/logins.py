"""The dashboard's logins."""

import hmac
import os
import time
from typing import Literal, TypeAlias

from toolscore.protocol.server.tokens import TokenSigner
from toolscore.store.cipher import derive_key
from toolscore.store.home import ADMIN_TOKEN, Home

Purpose: TypeAlias = Literal["link", "session"]

LINK_SECONDS = 3600
SESSION_SECONDS = 7 * 86400


class DashboardLogins:
    """Issues and checks login links and session cookies. Changing the admin token makes all of them invalid."""

    def __init__(self, home: Home) -> None:
        key = hmac.digest(derive_key(home, "dashboard"), home.key(ADMIN_TOKEN).encode(), "sha256")
        self._signer = TokenSigner(key)
        # A browser shares a host's cookies among its ports, so each home needs a cookie name of its own.
        self.cookie_name = f"toolscore-{self._signer.signature('cookie name')[:8]}"

    def link(self) -> str:
        """The path of a link that logs in."""
        return f"/login?ticket={self._issue('link', LINK_SECONDS)}"

    def new_session(self) -> str:
        return self._issue("session", SESSION_SECONDS)

    def is_valid(self, purpose: Purpose, token: str) -> bool:
        payload = self._signer.verify(token, purpose, tuple[int, str])
        return payload is not None and time.time() < payload[0]

    def proof(self, session: str) -> str:
        """A second token, which the page keeps where only its own origin can read it and sends with every request."""
        return self._signer.signature(["proof", session])

    def _issue(self, purpose: Purpose, seconds: int) -> str:
        expires = int(time.time()) + seconds
        return self._signer.sign((expires, os.urandom(4).hex()), purpose)

"""The dashboard's logins. Links and cookies are signed with the admin token, so changing that ends them all."""

import hmac
import os
import time

from toolscore.store.cipher import derive_key
from toolscore.store.home import ADMIN_TOKEN, Home

LINK_SECONDS = 3600
SESSION_SECONDS = 7 * 86400


class DashboardLogins:
    """Issues and checks the dashboard's login links and session cookies."""

    def __init__(self, home: Home) -> None:
        self._key = hmac.digest(derive_key(home, "dashboard"), home.key(ADMIN_TOKEN).encode(), "sha256")
        # Browsers share a host's cookies among its ports, and gateways of other homes must not replace this one.
        self.cookie_name = f"toolscore-{self._sign('name')[:8]}"

    def link(self) -> str:
        """What follows the gateway's address."""
        return f"/login?ticket={self._issue('link', LINK_SECONDS)}"

    def new_session(self) -> str:
        return self._issue("session", SESSION_SECONDS)

    def is_valid(self, purpose: str, given: str) -> bool:
        body, _, signature = given.rpartition(".")
        is_ours = hmac.compare_digest(signature.encode(errors="replace"), self._sign(f"{purpose} {body}").encode())
        return is_ours and time.time() < int(body.partition(".")[0], 16)

    def proof(self, session: str) -> str:
        """The page keeps it where only its own origin can read it, and sends it with every request."""
        return self._sign(f"proof {session}")

    def _issue(self, purpose: str, seconds: int) -> str:
        body = f"{int(time.time()) + seconds:x}.{os.urandom(4).hex()}"
        return f"{body}.{self._sign(f'{purpose} {body}')}"

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), "sha256").hexdigest()[:32]

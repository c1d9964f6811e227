"""Preview links, through which a person opens a port that is served in a workspace.

A link's secret token is the first label of its host name. So each link is an origin of its own, with cookies of its
own, and the application is at the root of it.
"""

import asyncio
import logging
import re
import secrets
import time
from datetime import UTC, datetime
from typing import Protocol

from toolscore.common.errors import Failure, Outage, UsageError
from toolscore.common.tasks import mark_seen
from toolscore.manifest.schema.sandbox import PreviewSettings
from toolscore.protocol.messages import JsonObject
from toolscore.sandbox.workspaces.ports import NotListening, TooManyConnections, WorkspacePorts
from toolscore.store.previews import Preview, PreviewStore

logger = logging.getLogger("toolscore")

PREVIEW_HOST = re.compile(rb"(?i)(p-[0-9a-f]{32})\.([a-z0-9.-]+?)\.?(:[0-9]+)?")  # a token, a domain and a port
CACHE_SECONDS = 0.5  # which is also the longest that a link goes on working after it was revoked


class PreviewListener(Protocol):
    """Whatever accepts the connections of browsers."""

    @property
    def is_on_gateway_port(self) -> bool: ...

    def local_port(self) -> int:
        """The port on this machine's loopback at which links are served."""


class PreviewLinks:
    """Makes preview links, and finds the port that a link leads to."""

    def __init__(self, store: PreviewStore, ports: WorkspacePorts) -> None:
        self.ports = ports
        self.listener: PreviewListener | None = None  # a gateway inside a command has none
        self._store = store
        self._settings: PreviewSettings | None = None
        self._lookups: dict[str, asyncio.Future[Preview | None]] = {}

    def configure(self, settings: PreviewSettings) -> None:
        self._settings = settings if settings.enabled else None

    async def create(self, owner: str, port: int, public_port: int | None = None) -> JsonObject:
        """Returns the link's `url`, and `notes` on whatever would keep a person from opening it.

        `public_port` is the port on localhost at which the caller reaches the gateway, as through a tunnel.
        """
        settings, listener = self._settings, self.listener
        if not 0 < port < 65536:
            raise UsageError(f"A port is a number from 1 to 65535, and not {port}.")
        if settings is None:
            raise UsageError("Previews are turned off. To allow them, set sandbox.previews.enabled in the manifest.")
        if listener is None:
            raise Failure(
                "A preview needs a gateway that keeps running, and this one ends with the command. "
                "Start one with `toolscore launch`."
            )
        problem = await self._why_unreachable(owner, port)
        notes = [problem] if problem else []
        if settings.url and listener.is_on_gateway_port:
            pattern = settings.url.lower().removesuffix("/")
        elif public_port and listener.is_on_gateway_port:
            pattern = f"http://*.localhost:{public_port}"
        else:
            pattern = f"http://*.localhost:{listener.local_port()}"
            advice = " For other machines, set sandbox.previews.url." if listener.is_on_gateway_port else ""
            notes.append(f"The link opens only on the machine where the gateway runs.{advice}")
        token = f"p-{secrets.token_hex(16)}"
        preview = Preview(owner, port, time.time() + settings.expires_after)
        await asyncio.to_thread(self._store.add, token, preview)
        return {
            "url": f"{pattern.replace('*', token)}/",
            "port": port,
            "expiresAt": datetime.fromtimestamp(preview.expires, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "listening": problem is None,
            "notes": notes,
        }

    def scheme_of(self, domain: str) -> str | None:
        """The scheme of the links under this domain. None if it is not a domain for previews."""
        scheme, _, wildcard = ((self._settings and self._settings.url) or "").lower().partition("://*.")
        if domain == re.split("[:/]", wildcard)[0]:
            return scheme
        return "http" if domain == "localhost" else None

    async def find(self, token: str) -> Preview | None:
        """None unless the link is valid. The many requests of one page share a look-up."""
        if self._settings is None:
            return None
        if (lookup := self._lookups.get(token)) is None:
            lookup = self._lookups[token] = asyncio.ensure_future(asyncio.to_thread(self._store.find, token))
            lookup.add_done_callback(mark_seen)
            asyncio.get_running_loop().call_later(CACHE_SECONDS, self._lookups.pop, token, None)
        preview = await asyncio.shield(lookup)
        return preview if preview and time.time() < preview.expires else None

    async def revoke_all(self, owner: str) -> None:
        """End a removed workspace's links, so that they cannot lead to a later one of the same name."""
        try:
            await asyncio.to_thread(self._store.remove_all, owner)
        except Outage as outage:
            logger.warning(
                "The preview links of %s could not be deleted, and last until they expire. %s", owner, outage
            )
        self._lookups.clear()

    async def _why_unreachable(self, owner: str, port: int) -> str | None:
        """Raises if the port can never be previewed."""
        await self.ports.note_use(owner)
        try:
            async with self.ports.connect(owner, port):
                return None
        except (NotListening, TooManyConnections) as failure:
            return f"{failure} The link will work from then on."

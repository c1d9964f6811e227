"""Answering a request for a preview link, from its workspace or from the replica that serves that workspace."""

import asyncio
import contextlib
import re
import time
from typing import TYPE_CHECKING

from toolscore.common.errors import Failure, Outage
from toolscore.common.tasks import first_of
from toolscore.protocol.server.reply import Receive, Scope, Send
from toolscore.sandbox.workspaces.ports import TooManyConnections
from toolscore.sandbox.workspaces.previews import CACHE_SECONDS, PreviewLinks
from toolscore.store.previews import Preview
from toolscore.web.previews.exchange import Exchange
from toolscore.web.previews.rewriting import AddressRewriter
from toolscore.web.previews.streams import TcpStream

if TYPE_CHECKING:
    from toolscore.replication.router import ReplicaRouter

_INVALID_LINK = "This preview link is unknown, has expired or was revoked. Ask for a new one."


class PreviewProxy:
    """Serves the requests for preview links. Each lasts at most until its link ends, or until `closing` is set."""

    def __init__(self, links: PreviewLinks, router: "ReplicaRouter | None", closing: asyncio.Event) -> None:
        self._links = links
        self._router = router
        self._closing = closing

    async def serve(self, host: re.Match[bytes], scope: Scope, receive: Receive, send: Send) -> None:
        """`host` is the match of `PREVIEW_HOST` on the request's Host header."""
        token, domain = host[1].decode().lower(), host[2].decode().lower()
        scheme = self._links.scheme_of(domain)
        with contextlib.closing(Exchange(scope, receive, send)) as exchange:
            try:
                if scheme and (preview := await self._links.find(token)):
                    rewriter = AddressRewriter(b"%b://%b" % (scheme.encode(), host[0].lower()), preview.port)
                    await self._serve_while_valid(exchange, token, preview, rewriter)
                else:
                    await exchange.refuse(404, _INVALID_LINK)
            except Outage:  # its own words are for the admin
                await exchange.refuse(503, "Links cannot be checked while the gateway's store is down. Try again.")
            except Failure as failure:
                await exchange.refuse(503 if isinstance(failure, TooManyConnections) else 502, str(failure))

    async def _serve_while_valid(
        self, exchange: Exchange, token: str, preview: Preview, rewriter: AddressRewriter
    ) -> None:
        async def fail_once_invalid() -> None:
            while time.time() < preview.expires:
                await asyncio.sleep(CACHE_SECONDS)
                with contextlib.suppress(Outage):  # new requests are refused meanwhile
                    if await self._links.find(token) is None:
                        break
            raise Failure(_INVALID_LINK)

        async def fail_once_closing() -> None:
            await self._closing.wait()
            raise Failure("The gateway is stopping. Try again.")

        await first_of(self._relay(exchange, preview, rewriter), fail_once_invalid(), fail_once_closing())

    async def _relay(self, exchange: Exchange, preview: Preview, rewriter: AddressRewriter) -> None:
        if self._router and (connection := await self._router.connect_for_workspace(preview.owner)):
            with contextlib.closing(TcpStream(*connection)) as replica:
                await exchange.relay(replica)
        else:
            async with self._links.ports.connect(preview.owner, preview.port) as server:
                if not exchange.is_background:  # or a forgotten tab that polls would keep the workspace running
                    await self._links.ports.note_use(preview.owner)
                await exchange.relay(server, rewriter)

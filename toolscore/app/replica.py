"""A gateway's part as a replica: its second port, which only the others can use, and its place among them."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from toolscore.app.port import Port, bind
from toolscore.app.service import Service
from toolscore.gateway.hub import Hub
from toolscore.kit.addresses import parse_address
from toolscore.kit.errors import Failure, UsageError
from toolscore.kit.sql.postgres import Postgres
from toolscore.kit.tls import mutual_context
from toolscore.replication.members import Members
from toolscore.replication.peer import host_name
from toolscore.replication.routing import Router

LOOK_SECONDS = 0.05


@dataclass(frozen=True)
class Membership:
    hub: Hub
    router: Router
    port: Port

    async def give_notice(self) -> None:
        self.port.stop_keeping_connections()
        await self.router.members.drain()
        await self.router.spread_news()

    async def drain(self) -> None:
        """The port stays open meanwhile, for the answers and cancellations that running calls may get."""
        while self.hub.running:
            await asyncio.sleep(LOOK_SECONDS)
        await self.port.drain()


@contextlib.asynccontextmanager
async def as_replica(service: Service, id: str, host: str, address: str | None) -> AsyncIterator[Membership]:
    hub, (named, number) = service.core.hub, _parse(address)
    with _bind(host, number, named) as listening:
        own, number = listening.getsockname()[:2]
        hub.workspaces.provider.note_gateway_port(number)
        if not named and (bound := parse_address(own)) and bound.is_unspecified:
            assert isinstance(hub.store.database, Postgres)
            own = await asyncio.to_thread(hub.store.database.own_address)
        url = f"https://[{own}]:{number}" if ":" in (own := named or own) else f"https://{own}:{number}"
        members = await asyncio.to_thread(Members, hub.store, id, url)
        router = service.front.router = Router(hub, members, service.edge.closing)
        identity, authority = members.authority.server_identity(host_name(id)), members.authority.certificate
        port = Port(router.for_peers(service.front), listening, mutual_context(identity, authority, is_server=True))
        try:
            async with members.joined():
                await router.spread_news()
                yield Membership(hub, router, port)
        finally:
            await port.close()


def _parse(address: str | None) -> tuple[str | None, int]:
    try:
        parts = urlsplit(f"//{address or ''}")
        if parts.netloc == (address or ""):
            return parts.hostname, parts.port or 0
    except ValueError:
        pass
    raise UsageError("--replica-address takes HOST:PORT, HOST or :PORT, as in 10.0.0.7:8766.")


def _bind(host: str, port: int, named: str | None) -> socket.socket:
    """A gateway on loopback, behind a proxy, must still be reached at the address that it names."""
    is_everywhere = (address := parse_address(host)) and address.is_unspecified
    try:
        return bind(host if is_everywhere else named or host, port)
    except Failure as failure:
        raise type(failure)(f"{str(failure).partition('. ')[0]}. Choose another with --replica-address.") from None

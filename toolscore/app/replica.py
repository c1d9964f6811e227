"""What a gateway does as one of several replicas: it joins the others, and serves them on a second port."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Sized
from urllib.parse import urlsplit

from toolscore.app.http_server import HttpServer, bind
from toolscore.app.previews import PreviewServer
from toolscore.app.runtime import Runtime
from toolscore.common.addresses import parse_address
from toolscore.common.errors import Failure, UsageError
from toolscore.common.sql.postgres import Postgres
from toolscore.common.tls import mutual_context
from toolscore.replication.members import Membership
from toolscore.replication.peer import host_name
from toolscore.replication.router import ReplicaRouter
from toolscore.web.asgi import GatewayApp

POLL_SECONDS = 0.05


class ReplicaServer:
    """The port on which the other replicas reach this one. Mutual TLS keeps everyone else out."""

    _router: ReplicaRouter
    _http_server: HttpServer

    def __init__(self, members: Membership, listening: socket.socket, running_calls: Sized) -> None:
        self.members = members
        self._listening = listening
        self._running_calls = running_calls

    @contextlib.asynccontextmanager
    async def serve(self, app: GatewayApp, previews: PreviewServer) -> AsyncIterator[None]:
        assert app.router
        authority = self.members.authority
        identity = authority.server_identity(host_name(self.members.own.id))
        tls = mutual_context(identity, authority.certificate, is_server=True)
        self._router = app.router
        peer_app = previews.in_front_of(self._router.peer_app(app), is_for_replicas=True)
        self._http_server = HttpServer(peer_app, self._listening, tls)
        try:
            async with self.members.joined():
                await self._router.announce_change()
                yield
        finally:
            await self._http_server.close()

    async def give_notice(self) -> None:
        """Tell the other replicas to send no new work."""
        self._http_server.stop_keeping_connections()
        await self.members.drain()
        await self._router.announce_change()

    async def drain(self) -> None:
        """The port stays open while calls are running, because answers and cancellations for them may arrive."""
        while self._running_calls:
            await asyncio.sleep(POLL_SECONDS)
        await self._http_server.drain()


@contextlib.asynccontextmanager
async def open_replica(
    runtime: Runtime, replica_id: str, host: str, address: str | None
) -> AsyncIterator[ReplicaServer]:
    """Bind the second port. `host` is the gateway's `--host`, and `address` its `--replica-address`."""
    public_host, port = _parse_address(address)
    with _bind(host, port, public_host) as listening:
        bound_host, port = listening.getsockname()[:2]
        runtime.sandboxes.note_gateway_port(port)
        if not public_host and _is_every_interface(bound_host):
            assert isinstance(runtime.store.database, Postgres)
            public_host = await asyncio.to_thread(runtime.store.database.own_address)
        public_host = public_host or bound_host
        url = f"https://[{public_host}]:{port}" if ":" in public_host else f"https://{public_host}:{port}"
        members = await asyncio.to_thread(Membership, runtime.store, replica_id, url)
        yield ReplicaServer(members, listening, runtime.running_calls)


def _parse_address(address: str | None) -> tuple[str | None, int]:
    host, _, port = (address or "").rpartition(":")
    if ":" in host and not host.startswith("[") and parse_address(host):
        address = f"[{host}]:{port}"  # Kubernetes gives a pod's IPv6 address without brackets
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address or ''}")
        if parts.netloc == (address or ""):
            return parts.hostname, parts.port or 0
    raise UsageError("--replica-address takes HOST:PORT, HOST or :PORT, as in 10.0.0.7:8766.")


def _is_every_interface(host: str) -> bool:
    address = parse_address(host)
    return address is not None and address.is_unspecified


def _bind(host: str, port: int, public_host: str | None) -> socket.socket:
    """A gateway that listens on loopback, behind a proxy, must still be reachable at the address that it names."""
    try:
        return bind(host if _is_every_interface(host) else public_host or host, port)
    except Failure as failure:
        cause = str(failure).partition(". ")[0]
        raise type(failure)(f"{cause}. Choose another with --replica-address.") from None

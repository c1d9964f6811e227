"""Which replicas are running, and which of them serves each workspace."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from toolscore.common.errors import Failure, Outage
from toolscore.common.tasks import Background
from toolscore.protocol.messages import JsonObject
from toolscore.replication.peer import Peer
from toolscore.sandbox.storage.folders import WorkspaceFolders
from toolscore.store.certificates import CertificateAuthority
from toolscore.store.home import SECRET_KEY
from toolscore.store.key_check import KEYS, check_secret_key, fingerprints
from toolscore.store.replicas import Replica
from toolscore.store.store import Store

logger = logging.getLogger("toolscore")

HEARTBEAT_SECONDS = 1.0
MAX_MISSED_HEARTBEATS = 10  # after which a replica counts as dead
PLACE_SECONDS = 10.0  # how long a workspace's replica is cached
_PLACES_KEPT = 100_000


class Membership:
    """This replica's view of the others. Each replica writes a heartbeat to the database, and reads theirs."""

    def __init__(self, store: Store, id: str, url: str) -> None:
        """This blocks."""
        self.authority = CertificateAuthority(store.home)
        self.peers: dict[str, Peer] = {}
        self.own = Replica(id, url, store.placements.disk, fingerprints(store.home))
        self._store = store
        self._places: dict[str, tuple[str, float]] = {}
        self._secrets = store.secrets.list()
        self._heartbeat_lock = asyncio.Lock()
        self._background = Background()

    @contextlib.asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        try:
            await asyncio.to_thread(self._join)
            await self._heartbeat()
            self._background.spawn(self._heartbeat_forever())
            yield
        finally:
            async with self._heartbeat_lock:  # a beat under way would put it back
                await self._background.close()
            await self._forget(self.own.id)
            await asyncio.gather(*(each.close() for each in self.peers.values()))

    def describe(self) -> list[JsonObject]:
        listed = [self.own, *(each.replica for each in self.peers.values() if each.is_listed)]
        return [
            {"id": each.id, "url": each.url, "state": "stopping" if each.is_draining else "running"} for each in listed
        ]

    async def drain(self) -> None:
        self.own = self.own._replace(is_draining=True)
        self._places.clear()
        await self.refresh()

    async def refresh(self) -> None:
        with contextlib.suppress(Outage):
            await self._heartbeat(is_due=False)

    async def peer_serving(self, owner: str) -> Peer | None:
        """None for this replica, as also when the database is down and nothing better is known."""
        replica, expiry = self._places.get(owner) or ("", 0)
        if time.monotonic() > expiry or not (replica == self.own.id or self._takes_work(replica)):
            try:
                assigned = await asyncio.to_thread(self._store.placements.assign, owner, self.own)
                replica = assigned.id
                if replica != self.own.id and replica not in self.peers:
                    self._add_peer(assigned)
            except Outage:
                pass
            if len(self._places) > _PLACES_KEPT:
                self._places.clear()
            self._places[owner] = replica, time.monotonic() + PLACE_SECONDS
        return self.peers[replica] if self._takes_work(replica) else None

    async def mark_dead(self, peer: Peer, reason: str) -> None:
        """If it lives after all, its next beat brings it back."""
        if peer.takes_work:
            logger.warning("The replica at %s is taken for dead: %s.", peer.replica.url, reason)
        peer.is_listed = False
        await self._forget(peer.replica.id)

    def _takes_work(self, replica: str) -> bool:
        return replica in self.peers and self.peers[replica].takes_work

    def _add_peer(self, replica: Replica) -> None:
        self.peers[replica.id] = Peer(replica, self.authority.client_context)
        self._places.clear()  # it may have the files of some

    def _join(self) -> None:
        replicas = self._store.replicas
        check_secret_key(self._store.database, self._store.home, with_replicas=False)  # which may be dead
        replicas.announce(self.own)
        mismatched = {each.id: each for each in replicas.list_all() if each.fingerprints != self.own.fingerprints}
        for _ in range(3 if mismatched else 0):  # they may be the rows of replicas that were killed
            time.sleep(HEARTBEAT_SECONDS)
            for each in replicas.list_all():
                if each.id in mismatched and each.beat != mismatched[each.id].beat:
                    self._report_key_mismatch(mismatched.pop(each.id))
        for dead in mismatched:
            replicas.forget(dead)
        self._store.placements.adopt(WorkspaceFolders(self._store.home).owners())

    def _report_key_mismatch(self, other: Replica) -> None:
        for name, ours, theirs in zip(KEYS, self.own.fingerprints.split(), other.fingerprints.split(), strict=False):
            message = f"The replica at {other.url} has another {name}. Give all replicas the same one."
            if ours != theirs and name == SECRET_KEY:
                raise Failure(message)
            if ours != theirs:
                logger.warning("%s", message)

    async def _heartbeat_forever(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            with contextlib.suppress(Outage):  # the recorder reports it
                await self._heartbeat()
                await asyncio.to_thread(self._check_secrets)

    async def _heartbeat(self, *, is_due: bool = True) -> None:
        def exchange() -> dict[str, Replica]:
            self._store.replicas.announce(self.own)
            return {each.id: each for each in self._store.replicas.list_all() if each.id != self.own.id}

        async with self._heartbeat_lock:
            self.own = self.own._replace(beat=self.own.beat + 1)
            known = list(self.peers.items())  # one that is met meanwhile may be newer than the list
            listed = await asyncio.to_thread(exchange)
        for id in listed.keys() - self.peers.keys():
            self._add_peer(listed[id])
        for id, peer in known:
            before = peer.replica
            peer.replica = listed.get(id, before)
            peer.is_listed = id in listed
            if peer.replica.beat != before.beat:
                peer.missed_heartbeats = 0
            elif is_due:
                peer.missed_heartbeats += 1
            if peer.missed_heartbeats >= MAX_MISSED_HEARTBEATS:
                self.peers.pop(id, None)
                await self.mark_dead(
                    peer, f"it has shown no sign of life for {MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS:g} s"
                )
                await peer.close()

    def _check_secrets(self) -> None:
        """A change made elsewhere leaves no stamp in this home."""
        if (secrets := self._store.secrets.list()) != self._secrets:
            self._secrets = secrets
            self._store.secrets.announce()

    async def _forget(self, replica: str) -> None:
        with contextlib.suppress(Outage):
            await asyncio.to_thread(self._store.replicas.forget, replica)

"""Which replicas are running, and which of them serves each workspace."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from toolscore.kit.errors import Failure, Outage
from toolscore.kit.tasks import Background
from toolscore.protocol.messages import JsonObject
from toolscore.replication.peer import Peer
from toolscore.sandbox.storage import Storage
from toolscore.store.certificates import Authority
from toolscore.store.home import SECRET_KEY
from toolscore.store.key_check import KEYS, check_secret_key, fingerprints
from toolscore.store.replicas import Replica
from toolscore.store.store import Store

logger = logging.getLogger("toolscore")

BEAT_SECONDS = 1.0
SILENT_BEATS = 10  # of ours, with none of its own, after which a replica counts as dead
PLACE_SECONDS = 10.0  # for which a workspace's place is not looked up again
_PLACES_KEPT = 100_000


class Members:
    def __init__(self, store: Store, id: str, url: str) -> None:
        """This blocks."""
        self.authority = Authority(store.home)
        self.peers: dict[str, Peer] = {}
        self.own = Replica(id, url, store.places.disk, fingerprints(store.home))
        self._store = store
        self._places: dict[str, tuple[str, float]] = {}
        self._secrets = store.secrets.list()
        self._beating = asyncio.Lock()
        self._background = Background()

    @contextlib.asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        try:
            await asyncio.to_thread(self._join)
            await self._beat()
            self._background.spawn(self._keep_beating())
            yield
        finally:
            async with self._beating:  # a beat under way would put it back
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
        await self.look_again()

    async def look_again(self) -> None:
        with contextlib.suppress(Outage):
            await self._beat(is_due=False)

    async def serving(self, owner: str) -> Peer | None:
        """None for this replica, as also when the database is down and nothing better is known."""
        replica, expiry = self._places.get(owner) or ("", 0)
        if time.monotonic() > expiry or not (replica == self.own.id or self._takes_work(replica)):
            try:
                assigned = await asyncio.to_thread(self._store.places.assign, owner, self.own)
                replica = assigned.id
                if replica != self.own.id and replica not in self.peers:
                    self._meet(assigned)
            except Outage:
                pass
            if len(self._places) > _PLACES_KEPT:
                self._places.clear()
            self._places[owner] = replica, time.monotonic() + PLACE_SECONDS
        return self.peers[replica] if self._takes_work(replica) else None

    async def lose(self, peer: Peer, reason: str) -> None:
        """If it lives after all, its next beat brings it back."""
        if peer.takes_work:
            logger.warning("The replica at %s is taken for dead: %s.", peer.replica.url, reason)
        peer.is_listed = False
        await self._forget(peer.replica.id)

    def _takes_work(self, replica: str) -> bool:
        return replica in self.peers and self.peers[replica].takes_work

    def _meet(self, replica: Replica) -> None:
        self.peers[replica.id] = Peer(replica, self.authority.as_gateway)
        self._places.clear()  # it may have the files of some

    def _join(self) -> None:
        replicas = self._store.replicas
        check_secret_key(self._store.database, self._store.home, with_replicas=False)  # which may be dead
        replicas.announce(self.own)
        unlike = {each.id: each for each in replicas.listed() if each.fingerprints != self.own.fingerprints}
        for _ in range(3 if unlike else 0):  # they may be the rows of replicas that were killed
            time.sleep(BEAT_SECONDS)
            for each in replicas.listed():
                if each.id in unlike and each.beat != unlike[each.id].beat:
                    self._object_to(unlike.pop(each.id))
        for dead in unlike:
            replicas.forget(dead)
        self._store.places.adopt(Storage(self._store.home).owners())

    def _object_to(self, other: Replica) -> None:
        for name, ours, theirs in zip(KEYS, self.own.fingerprints.split(), other.fingerprints.split(), strict=False):
            objection = f"The replica at {other.url} has another {name}. Give all replicas the same one."
            if ours != theirs and name == SECRET_KEY:
                raise Failure(objection)
            if ours != theirs:
                logger.warning("%s", objection)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            with contextlib.suppress(Outage):  # the recorder reports it
                await self._beat()
                await asyncio.to_thread(self._follow_secrets)

    async def _beat(self, *, is_due: bool = True) -> None:
        def exchange() -> dict[str, Replica]:
            self._store.replicas.announce(self.own)
            return {each.id: each for each in self._store.replicas.listed() if each.id != self.own.id}

        async with self._beating:
            self.own = self.own._replace(beat=self.own.beat + 1)
            known = list(self.peers.items())  # one that is met meanwhile may be newer than the list
            listed = await asyncio.to_thread(exchange)
        for id in listed.keys() - self.peers.keys():
            self._meet(listed[id])
        for id, peer in known:
            before, peer.replica, peer.is_listed = peer.replica, listed.get(id, peer.replica), id in listed
            peer.silent_beats = peer.silent_beats + is_due if peer.replica.beat == before.beat else 0
            if peer.silent_beats >= SILENT_BEATS:
                self.peers.pop(id, None)
                await self.lose(peer, f"it has shown no sign of life for {SILENT_BEATS * BEAT_SECONDS:g} s")
                await peer.close()

    def _follow_secrets(self) -> None:
        """A change made elsewhere leaves no stamp in this home."""
        if (secrets := self._store.secrets.list()) != self._secrets:
            self._secrets = secrets
            self._store.secrets.announce()

    async def _forget(self, replica: str) -> None:
        with contextlib.suppress(Outage):
            await asyncio.to_thread(self._store.replicas.forget, replica)

"""The sessions of handshake-era HTTP clients."""

import os
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from toolscore.protocol import limits
from toolscore.protocol.calls import McpService
from toolscore.protocol.messages import LIMIT_EXCEEDED, RpcError
from toolscore.protocol.server.session import Session
from toolscore.protocol.server.session_ids import SignedSessionIds


class _Entry(NamedTuple):
    address: Hashable  # a session is valid only on the route and in the workspace where it began
    session: Session


class SessionTable:
    """Keeps each agent's sessions by id. Most clients never end theirs, so idle sessions expire."""

    def __init__(self, signed_ids: SignedSessionIds | None = None) -> None:
        self._signed_ids = signed_ids
        self._by_agent: defaultdict[str, dict[bytes, _Entry]] = defaultdict(dict)

    def new_session(self) -> Session:
        return self._signed_ids.new_session() if self._signed_ids else Session()

    def add(self, service: McpService, session: Session) -> bytes:
        session_id = self._signed_ids.issue(service, session) if self._signed_ids else os.urandom(16).hex().encode()
        self._insert(service, session_id, session)
        return session_id

    def find(self, service: McpService, session_id: bytes) -> Session | None:
        entry = self._by_agent[service.agent].get(session_id)
        if entry is None and self._signed_ids and (restored := self._signed_ids.restore(service, session_id)):
            self._insert(service, session_id, restored)
            restored.watch(service)
            return restored
        if entry is None or entry.address != service.address:
            return None
        entry.session.last_seen = time.monotonic()
        return entry.session

    def remove(self, service: McpService, session_id: bytes) -> None:
        self._by_agent[service.agent].pop(session_id).session.close()
        if self._signed_ids:
            self._signed_ids.end(session_id)

    def expire(self) -> None:
        now = time.monotonic()
        for entries in self._by_agent.values():
            for session_id, (_, session) in list(entries.items()):
                if not _is_idle(session):
                    session.last_seen = now
                elif now - session.last_seen > limits.SESSION_IDLE_SECONDS:
                    entries.pop(session_id).session.close()

    def _insert(self, service: McpService, session_id: bytes, session: Session) -> None:
        entries = self._by_agent[service.agent]
        if len(entries) >= limits.SESSIONS:
            idle = [key for key, entry in entries.items() if _is_idle(entry.session)]
            if not idle:
                raise RpcError(LIMIT_EXCEEDED, f"{limits.SESSIONS} of your sessions are in use. Close some.")
            longest_idle = min(idle, key=lambda key: entries[key].session.last_seen)
            entries.pop(longest_idle).session.close()
        entries[session_id] = _Entry(service.address, session)


def _is_idle(session: Session) -> bool:
    return session.stream is None and not session.running

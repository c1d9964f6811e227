"""The handshake-era sessions of HTTP clients, most of which never say goodbye."""

import os
import time
from collections import defaultdict
from collections.abc import Hashable

from toolscore.protocol import limits
from toolscore.protocol.calls import McpService
from toolscore.protocol.messages import LIMIT_EXCEEDED, RpcError
from toolscore.protocol.server.session import Session
from toolscore.protocol.server.session_ids import SignedSessionIds


class SessionTable:
    def __init__(self, passports: SignedSessionIds | None = None) -> None:
        self.blank = passports.blank_session if passports else Session
        self._passports = passports
        self._tables: defaultdict[str, dict[bytes, tuple[Hashable, Session]]] = defaultdict(dict)

    def add(self, service: McpService, session: Session) -> bytes:
        session_id = self._passports.issue(service, session) if self._passports else os.urandom(16).hex().encode()
        self._keep(service, session_id, session)
        return session_id

    def find(self, service: McpService, session_id: bytes) -> Session | None:
        found = self._tables[service.agent].get(session_id)
        if found is None and self._passports and (revived := self._passports.revive(service, session_id)):
            self._keep(service, session_id, revived)
            revived.watch(service)
            return revived
        if found is None or found[0] != service.address:
            return None
        found[1].last_seen = time.monotonic()
        return found[1]

    def remove(self, service: McpService, session_id: bytes) -> None:
        self._tables[service.agent].pop(session_id)[1].close()
        if self._passports:
            self._passports.end(session_id)

    def expire(self) -> None:
        now = time.monotonic()
        for table in self._tables.values():
            for session_id, (_, session) in list(table.items()):
                if not _is_idle(session):
                    session.last_seen = now
                elif now - session.last_seen > limits.SESSION_IDLE_SECONDS:
                    table.pop(session_id)[1].close()

    def _keep(self, service: McpService, session_id: bytes, session: Session) -> None:
        table = self._tables[service.agent]
        if len(table) >= limits.SESSIONS:
            idle = [key for key, (_, each) in table.items() if _is_idle(each)]
            if not idle:
                raise RpcError(LIMIT_EXCEEDED, f"{limits.SESSIONS} of your sessions are in use. Close some.")
            table.pop(min(idle, key=lambda key: table[key][1].last_seen))[1].close()
        table[session_id] = service.address, session


def _is_idle(session: Session) -> bool:
    return session.outlet is None and not session.running

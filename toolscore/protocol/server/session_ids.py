"""Session ids that carry what the handshake settled, so that any replica can take the session up."""

import base64
import hmac
import os
import random

import msgspec

from toolscore.protocol.calls import McpService
from toolscore.protocol.messages import JsonObject
from toolscore.protocol.server.session import Session

_LONGEST_DETAILS = 700  # proxies cap a header at a few KB
_ENDED_KEPT = 10_000
_QUESTIONS = {"roots": [], "sampling": ["context", "tools"], "elicitation": ["form", "url"]}


class SignedSessionIds:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._ended: dict[bytes, None] = {}

    def blank_session(self) -> Session:
        """A client's answer goes to every replica, so no two may number their questions alike."""
        return Session(first_question=random.randrange(1, 2**30))

    def issue(self, service: McpService, session: Session) -> bytes:
        details = [session.capabilities, session.info and {key: session.info.get(key) for key in ("name", "version")}]
        if len(msgspec.json.encode(details)) > _LONGEST_DETAILS:
            details = [_essence(session.capabilities), None]
        body = base64.urlsafe_b64encode(msgspec.json.encode([os.urandom(8).hex(), session.version, *details]))
        return b"%b.%b" % (body, self._signature(service, body))

    def revive(self, service: McpService, session_id: bytes) -> Session | None:
        body, _, signature = session_id.partition(b".")
        if session_id in self._ended or not hmac.compare_digest(signature, self._signature(service, body)):
            return None
        session = self.blank_session()
        _, session.version, session.capabilities, session.info = msgspec.json.decode(base64.urlsafe_b64decode(body))
        session.initialized = True
        return session

    def end(self, session_id: bytes) -> None:
        self._ended[session_id] = None
        if len(self._ended) > _ENDED_KEPT:
            del self._ended[next(iter(self._ended))]

    def _signature(self, service: McpService, body: bytes) -> bytes:
        return (
            hmac.new(self._key, b"%b %b" % (body, repr(service.address).encode()), "sha256").hexdigest()[:32].encode()
        )


def _essence(capabilities: JsonObject) -> JsonObject:
    """Which questions the client can answer."""
    return {
        name: {feature: {} for feature in features if feature in given}
        for name, features in _QUESTIONS.items()
        if isinstance(given := capabilities.get(name), dict)
    }

"""What carries messages to one server, and the ways in which that fails."""

from typing import Protocol

from toolscore.protocol.client.pending import PendingRequest
from toolscore.protocol.framing import OversizedFrame


class ServerFault(Exception):
    """No answer came. The message continues a sentence that begins with the server's name."""

    was_sent = True  # or may have been, so that the request may have had effects


class NotSent(ServerFault):
    """The server never saw the request, so sending it again is safe."""

    was_sent = False


class SessionLost(NotSent):
    """The server has forgotten the handshake."""


class Rejected(ServerFault):
    """An HTTP server refused the request without a JSON-RPC answer."""


class TimedOut(ServerFault):
    """The server gave no answer within the request's timeout."""


class Receiver(Protocol):
    """What a transport delivers its frames and its failures to."""

    def receive(self, frame: bytes | OversizedFrame, parent: int | None = None) -> None:
        """`parent` is the request on whose own stream the frame came, where there is such a thing."""

    def session_forgotten(self) -> None:
        """The server has forgotten the session, and this was noticed outside any request."""

    def lost(self, reason: str) -> None:
        """The transport has ended, and not because it was closed."""


class Transport(Protocol):
    """Carries frames to and from one server, for example over stdio or HTTP."""

    # Whether each request has a stream of its own. Without one, silence may be a server's only refusal.
    stream_per_request: bool

    async def open(self, receiver: Receiver) -> None: ...

    async def send(self, frame: bytes, call: PendingRequest | None = None) -> None:
        """Without a `call`, this returns only when later messages can no longer overtake the frame."""

    def handshake_done(self, version: str) -> None: ...

    async def close(self) -> None: ...

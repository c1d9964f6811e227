"""Which agent a request comes from."""

from toolscore.gateway.keys import Keys
from toolscore.kit.errors import Failure
from toolscore.protocol.serving.http import Refusal
from toolscore.store.home import DEFAULT_AGENT

_CHALLENGE = [(b"www-authenticate", b'Bearer realm="toolscore"')]


def bearer(header: bytes | None) -> bytes | None:
    if header is None:
        return None
    scheme, _, key = header.partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


async def identify(authorization: bytes | None, keys: Keys, *, auth: bool) -> str:
    if (key := bearer(authorization)) is None:
        if not auth:
            return DEFAULT_AGENT
        reason = "A key is needed: send Authorization: Bearer KEY. `toolscore agents add NAME` makes one."
        raise Refusal(401, reason, _CHALLENGE)
    try:
        agent = await keys.agent_holding(key)
    except Failure:
        raise Refusal(503, "Keys cannot be checked just now: the gateway's store is unavailable.") from None
    if agent is None:
        raise Refusal(401, "This key is unknown or revoked. `toolscore agents add NAME` makes a new one.", _CHALLENGE)
    return agent

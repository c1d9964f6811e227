"""The ways in which a request to a gateway fails."""

from toolscore.common.errors import Failure, Outage

# A gateway sets this on an error response if the request itself was wrong, which is exit status 2 for a command.
USAGE_ERROR_HEADER = "toolscore-usage-error"


class GatewayUnreachable(Outage):
    """No connection could be made, or it broke before the answer was complete."""


class NotAGateway(Failure):
    """Something answered at the URL, but not as a ToolScore gateway does."""

    def __init__(self, url: str) -> None:
        super().__init__(f"What answers at {url} is not a ToolScore gateway. Check TOOLSCORE_URL.")


class KeyRefused(Failure):
    """The gateway did not accept the agent's key or the admin token."""

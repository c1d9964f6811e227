"""Why a server is not running."""

from toolscore.protocol.calling.transport import ServerFault


class CannotStart(ServerFault):
    """Starting it again would end the same way, until a person changes something."""


class NeedsLogin(CannotStart):
    pass


class StartTimedOut(ServerFault):
    pass

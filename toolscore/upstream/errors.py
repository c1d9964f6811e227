"""Why a server is not running."""

from toolscore.protocol.client.transport import ServerFault


class CannotStart(ServerFault):
    """Starting it again would end the same way, until a person changes something."""

    was_sent = False


class RefusedByGateway(ServerFault):
    """By the gateway's own limits or doing, so it says nothing about the server."""

    was_sent = False


class NeedsLogin(CannotStart):
    pass


class StartTimedOut(ServerFault):
    pass


class ToolWithheld(RefusedByGateway):
    pass

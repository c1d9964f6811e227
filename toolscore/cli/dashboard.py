"""`dashboard`."""

from toolscore.cli.event_loop import run
from toolscore.cli.options import Manifests
from toolscore.cli.output import say
from toolscore.kit.errors import Failure
from toolscore.store.home import Home


def dashboard(manifests: Manifests = None) -> None:
    """Print a link that logs in to the running gateway's dashboard. It works for an hour."""
    from toolscore.cli.address import find_address
    from toolscore.cli.remote import open_remote

    if (address := find_address(manifests, Home.locate())) is None:
        raise Failure("No gateway is running for this manifest. Start one with `toolscore launch`.")

    async def fetch() -> str:
        async with open_remote(address) as gateway:
            return await gateway.login_link()

    say(run(fetch()))

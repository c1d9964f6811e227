"""`dashboard`."""

from toolscore.cli.event_loop import run
from toolscore.cli.options import Manifests, sources_of
from toolscore.cli.output import say
from toolscore.common.errors import Failure
from toolscore.store.home import Home


def dashboard(manifests: Manifests = None) -> None:
    """Print a link that logs in to the running gateway's dashboard. It works for an hour."""
    from toolscore.cli.address import find_address
    from toolscore.cli.remote import open_remote

    if (address := find_address(manifests, home := Home.locate())) is None:
        raise Failure(f"No gateway is running for {sources_of(manifests, home)}. Start one with `toolscore launch`.")

    async def fetch() -> str:
        async with open_remote(address) as gateway:
            return await gateway.login_link()

    say(run(fetch()))

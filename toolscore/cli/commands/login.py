"""`toolscore login`."""

from typing import TYPE_CHECKING, Annotated

import typer

from toolscore.cli.event_loop import run
from toolscore.cli.manifest_files import load_manifest
from toolscore.cli.options import Manifests, ServerName, refuse_if_remote, sources_of
from toolscore.cli.output import say
from toolscore.common.errors import Failure, UsageError
from toolscore.common.text import did_you_mean
from toolscore.store.home import Home

if TYPE_CHECKING:
    from toolscore.manifest.entry import ServerEntry
    from toolscore.upstream.transports.oauth import OAuthLogin


def login(
    server: ServerName,
    manifests: Manifests = None,
    logout: Annotated[
        bool, typer.Option("--logout", help="Log out instead, by revoking and deleting the tokens.")
    ] = False,
) -> None:
    """Log in to a remote server with OAuth. The tokens are stored as secrets, and the gateway refreshes them."""
    from toolscore.store.store import Store
    from toolscore.upstream.kinds.url import UrlSettings, oauth_login

    refuse_if_remote()
    with Store(Home.locate()) as store:
        sources = sources_of(manifests, store.home)
        servers = load_manifest(sources, store.home, store.secrets.get).checked().servers
        entry = servers.get(server)
        if entry is None:
            raise Failure(f'There is no server named "{server}".{did_you_mean(server, servers)}')
        if not isinstance(entry.settings, UrlSettings) or entry.settings.disabled:
            raise UsageError(f'Only an enabled server with a "url" has a login, and "{server}" is not one.')
        if entry.settings.has_authorization_header:
            raise UsageError(f'"{server}" has an Authorization header in the manifest. Remove it to use a login.')
        if not logout:
            store.secrets.require_shared_key()
        run(_log_in_or_out(entry, oauth_login(server, entry.settings, store.secrets), logout=logout))
        store.secrets.announce()
    say(f"Logged out of {server}." if logout else f"Logged in to {server}.")


async def _log_in_or_out(entry: "ServerEntry", account: "OAuthLogin", *, logout: bool) -> None:
    import httpx2
    from mcp.client import oauth

    try:
        await (account.log_out() if logout else account.log_in())
    except oauth.PreRegistrationRequiredError as error:
        raise Failure(
            f"{error.issuer} does not register clients by itself. Register one there, with the redirect URI "
            'http://localhost:PORT/callback, and give the server "oauth": {"clientId": "...", "callbackPort": PORT}.'
        ) from None
    except oauth.OAuthError as error:
        detail = f" ({error.description})" if error.description else ""
        raise Failure(
            entry.redact(f"The login to {entry.name} failed: {error}{detail}. Nothing was changed.")
        ) from None
    except httpx2.HTTPError as error:
        raise Failure(entry.redact(f"{entry.name} cannot be reached ({error}). Is it running?")) from None

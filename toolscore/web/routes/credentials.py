"""The routes behind the links that ask a person for a credential: what each server needs, and its OAuth login."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, cast
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ConfigDict

from toolscore.common.text import shorten
from toolscore.common.threads import in_thread
from toolscore.manifest.schema.server import server_prefix
from toolscore.manifest.schema.sign_in import is_secure_url
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.messages import JsonObject
from toolscore.store.actors import Actor
from toolscore.store.store import Store
from toolscore.upstream.kinds.url import UrlSettings
from toolscore.upstream.per_agent.agent_server import AgentServer
from toolscore.upstream.per_agent.credentials import PAGE, AgentCredentials, login_name
from toolscore.web.auth.access import AgentDependency
from toolscore.web.bodies import body_schema, read_model
from toolscore.web.routes.pages import PAGE_HEADERS

if TYPE_CHECKING:
    from toolscore.upstream.transports.oauth.agent_account import AgentAccount

CALLBACK = f"{PAGE}/callback"
_NOT_YOURS = (
    "This login was started by somebody else, or it has expired or been replaced by a newer one, so nothing was "
    "stored. If somebody sent you the address at which you logged in, tell an administrator."
)


class Callback(BaseModel):
    """The body of a request to finish a login."""

    model_config = ConfigDict(extra="forbid")

    url: str


def credential_routes(
    store: Store,
    credentials: AgentCredentials,
    servers_of: Callable[[str], list[AgentServer]],
    calling_agent: AgentDependency,
) -> APIRouter:
    routes = APIRouter(prefix="/credentials")

    async def own_server(
        name: str, agent: Annotated[str, Depends(calling_agent)], tag: Annotated[str | None, Query(alias="for")] = None
    ) -> AgentServer:
        if tag is not None and not credentials.is_tag_of(tag, agent):
            raise HTTPException(403, f'This link was made for somebody else, and you are logged in as "{agent}".')
        for server in servers_of(agent):
            if name in (server.name, server_prefix(server.name)):
                return server
        raise HTTPException(404, f'None of your servers that take your own credential is named "{shorten(name, 100)}".')

    OwnServer = Annotated[AgentServer, Depends(own_server)]

    @routes.get("")
    async def list_credentials(agent: Annotated[str, Depends(calling_agent)]) -> list[JsonObject]:
        """The servers that take the agent's own credential, each with what it needs and what the agent has."""
        stored = await asyncio.to_thread(store.agent_secrets.of(agent).list)
        return [_describe(server, stored) for server in servers_of(agent)]

    @routes.get("/{name}")
    async def read_credential(server: OwnServer) -> JsonObject:
        """With the `for` of a link, this is refused unless the link was made for this agent."""
        return _describe(server, await asyncio.to_thread(store.agent_secrets.of(server.agent).list))

    @routes.post("/{name}/login")
    async def start_login(server: OwnServer, request: Request) -> JsonObject:
        """Start an OAuth login, and give the `url` to open in a browser. Only this agent can finish it."""
        account, base = await _account_at(server, store), credentials.public_url or _own_url(request)
        if not is_secure_url(base):
            reason = f'A login cannot return to {base}, which is not encrypted. Give an https address in "signIn.url".'
            raise HTTPException(400, reason)
        callback_url = f"{base}{CALLBACK}/{server_prefix(server.name)}"
        with _explained(server, account, callback_url):
            return {"url": await account.start(callback_url)}

    @routes.post("/{name}/callback", status_code=204, openapi_extra=body_schema(Callback))
    async def finish_login(server: OwnServer, request: Request) -> None:
        """Finish a login, given the address to which the provider sent the browser back."""
        account = await _account_at(server, store)
        body = await read_model(request, Callback, '{"url": "/me/callback/NAME?code=...&state=..."}')
        with _explained(server, account):
            await account.finish(body.url)
        await _note_change(server, store, "credential.login")

    @routes.delete("/{name}/login", status_code=204)
    async def log_out(server: OwnServer) -> None:
        """Revoke the agent's tokens at the provider, if it can, and delete them."""
        await (await _account_at(server, store)).log_out()
        await _note_change(server, store, "credential.logout")

    return routes


def callback_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get(CALLBACK + "/{rest:path}")
    async def return_from_provider(rest: str, request: Request) -> Response:
        """This does nothing, since a request that another site caused carries no login. The page finishes the job."""
        root = request.scope.get("root_path", "")
        query = request.scope["query_string"].decode(errors="replace")
        returned = urlencode({"returned": f"{root}{CALLBACK}/{quote(rest)}?{query}"})
        page = f"{root}{PAGE}#/credentials/{quote(rest.partition('/')[0])}?{returned}"
        return RedirectResponse(page, 303, {**PAGE_HEADERS, "Cache-Control": "no-store"})

    return routes


def _describe(server: AgentServer, stored: dict[str, float]) -> JsonObject:
    login = login_name(server.entry)
    return {
        "server": server.name,
        "link": server.link,
        "secrets": [{"name": name, "updatedAt": stored.get(name)} for name in sorted(server.entry.agent_secrets)],
        "hasLogin": login is not None,
        "loggedInAt": stored.get(login or ""),
    }


async def _account_at(server: AgentServer, store: Store) -> "AgentAccount":
    if not server.entry.settings.logs_in_each_agent:
        raise HTTPException(400, f'"{server.name}" has no login. It takes a secret, which you store by its name.')
    await _check(server)
    return await in_thread(_account, server, store)  # the SDK is slow to import


async def _note_change(server: AgentServer, store: Store, action: str) -> None:
    await asyncio.to_thread(store.audit.add, Actor.agent(server.agent), action, server.name, {"agent": server.agent})
    await _check(server)


async def _check(server: AgentServer) -> None:
    with suppress(ServerFault):  # the store is down, which the next step reports
        await server.check_credential()


def _own_url(request: Request) -> str:
    """The address at which this browser reaches the gateway, and so has its login."""
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
    return f"{scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"


def _account(server: AgentServer, store: Store) -> "AgentAccount":
    from toolscore.upstream.transports.oauth.agent_account import AgentAccount

    settings = cast(UrlSettings, server.entry.settings)
    assert settings.oauth
    own = store.agent_secrets.of(server.agent)
    return AgentAccount(settings.url, settings.headers, settings.oauth, own, store.secrets)


@contextmanager
def _explained(server: AgentServer, account: "AgentAccount", callback_url: str | None = None) -> Iterator[None]:
    from mcp.client import oauth

    from toolscore.upstream.transports.oauth.errors import explain

    try:
        yield
    except oauth.OAuthError as error:
        if error.reason == "unknown_state":
            raise HTTPException(403, _NOT_YOURS) from None
        reason = explain(error, account.settings, callback_url=callback_url)
        status = 400 if isinstance(error, oauth.AuthorizationFailedError) else 502
        raise HTTPException(status, server.entry.redact(f"The login to {server.name} failed: {reason}")) from None
    except ServerFault as fault:
        raise HTTPException(502, server.entry.redact(f"{server.name} {fault}")) from None

"""Which agent a request comes from, and how a client learns where to get a token."""

from urllib.parse import parse_qsl, quote, urlsplit

from toolscore.common.errors import Failure, UsageError
from toolscore.gateway.auth.errors import InsufficientScope, InvalidToken
from toolscore.gateway.auth.keys import KeyChecker
from toolscore.gateway.identity import Identity
from toolscore.manifest.schema.agents import JwtSettings, on_route
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import JsonObject
from toolscore.protocol.server.http import HttpError
from toolscore.protocol.server.reply import Scope
from toolscore.store.home import DEFAULT_AGENT, DEFAULT_WORKSPACE, is_named_admin_token
from toolscore.web.connections.claims import claim_connection

METADATA_PATH = "/.well-known/oauth-protected-resource"

_WHERE_KEYS_ARE = "`toolscore launch` shows the first key, and `toolscore agents add NAME` makes another."


def bearer_token(header: bytes | None) -> bytes | None:
    if header is None:
        return None
    scheme, _, key = header.partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


async def authenticate(
    key: bytes | None, scope: Scope, keys: KeyChecker, *, require_key: bool, mcp_path: str | None = None
) -> str:
    """The agent that holds this key. Raises `HttpError` if there is none. `mcp_path` is given on an MCP route."""
    if key is None:
        if not require_key:
            await claim_connection(scope, DEFAULT_AGENT)
            return DEFAULT_AGENT
        reason = f"A key is needed: send Authorization: Bearer KEY. {_WHERE_KEYS_ARE}"
        if keys.sign_in and mcp_path:
            reason = "Sign in with OAuth, or send Authorization: Bearer KEY."
        raise _challenge(401, reason, scope, keys, mcp_path)
    try:
        agent = await keys.agent_for_key(key, mcp_path)
    except InvalidToken as invalid:
        status, error = (
            (403, "insufficient_scope") if isinstance(invalid, InsufficientScope) else (401, "invalid_token")
        )
        reason = f"This token is refused: {invalid}. {'Get a new one' if mcp_path else 'Send another, or a key'}."
        raise _challenge(status, reason, scope, keys, mcp_path, error) from None
    except Failure:
        reason = "Keys cannot be checked just now: the gateway's store or identity provider is unavailable."
        raise HttpError(503, reason) from None
    if agent is None:
        reason = f"This key is unknown or revoked. {_WHERE_KEYS_ARE}"
        if not key:
            reason = "The Authorization header must be the word Bearer, a space and the key."
        elif keys.is_home_admin(key) or is_named_admin_token(key.decode(errors="replace")):
            reason = "This is the admin token, which opens only management routes. Send an agent's key."
        raise _challenge(401, reason, scope, keys, mcp_path, "invalid_token")
    await claim_connection(scope, agent)
    return agent


def identity_of(agent: str, query: bytes, headers: Headers) -> Identity:
    workspace, run = headers.get(b"toolscore-workspace"), headers.get(b"toolscore-run")
    if not (query or workspace or run):
        return Identity(agent)
    asked = dict(parse_qsl(query.decode(errors="replace")))
    workspace_name = asked.get("workspace") or (workspace or b"").decode(errors="replace") or DEFAULT_WORKSPACE
    label = asked.get("run") or (run or b"").decode(errors="replace") or None
    try:
        return Identity(agent, workspace_name, label).checked()
    except UsageError as error:
        raise HttpError(400, str(error)) from None


def trace_headers(headers: Headers) -> dict[str, str]:
    if b"traceparent" not in headers:
        return {}
    return {
        name.decode(): headers[name].decode("latin-1") for name in (b"traceparent", b"tracestate") if name in headers
    }


def resource_metadata(scope: Scope, keys: KeyChecker, path: str) -> JsonObject | None:
    """RFC 9728, for the resource at `path`. None if the gateway takes only keys."""
    jwt = keys.jwt
    metadata: JsonObject = {"resource_name": "ToolScore", "bearer_methods_supported": ["header"]}
    if keys.sign_in:  # a client takes the first server
        servers = [keys.sign_in.url, jwt.issuer] if jwt else [keys.sign_in.url]
        return {"resource": keys.sign_in.url + quote(path), "authorization_servers": servers, **metadata}
    if jwt is None:
        return None
    if jwt.scopes:
        metadata["scopes_supported"] = jwt.scopes
    named = _resource(jwt)
    resource = on_route(named, path) if named else _origin(scope, jwt) + quote(path)
    return {"resource": resource, "authorization_servers": [jwt.issuer], **metadata}


def _resource(settings: JwtSettings) -> str | None:
    return settings.resource or (settings.audience if settings.audience.startswith(("http://", "https://")) else None)


def _origin(scope: Scope, settings: JwtSettings) -> str:
    if settings.resource:  # behind a proxy, only the manifest knows
        parts = urlsplit(settings.resource)
        return f"{parts.scheme}://{parts.netloc}"
    host = dict(scope["headers"]).get(b"host", b"")
    return f"{scope.get('scheme', 'http')}://{quote(host, safe=':[]')}{scope.get('root_path', '')}"


def _challenge(
    status: int, reason: str, scope: Scope, keys: KeyChecker, mcp_path: str | None, error: str = ""
) -> HttpError:
    fields = {"realm": "toolscore", "error": error}
    metadata_path = METADATA_PATH + quote(mcp_path or "/mcp")
    if keys.sign_in and mcp_path:
        fields["resource_metadata"] = keys.sign_in.url + metadata_path
    elif keys.jwt:
        fields["resource_metadata"] = _origin(scope, keys.jwt) + metadata_path
        fields["scope"] = quote(" ".join(keys.jwt.scopes), safe=" :/.")
    value = ", ".join(f'{name}="{text}"' for name, text in fields.items() if text)
    return HttpError(status, reason, [(b"www-authenticate", f"Bearer {value}".encode(errors="replace"))])

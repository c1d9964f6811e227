"""The admin routes that show how a server's tools differ from the lock file, and accept one such change."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from toolscore.common.comparison import canonical
from toolscore.common.threads import in_thread
from toolscore.manifest.loader import Manifest
from toolscore.manifest.lockfile import ServerDefinitions, pinnable, render_lock
from toolscore.protocol.messages import JsonObject
from toolscore.records.masking import SecretMasker
from toolscore.store.audit import AuditLog
from toolscore.upstream.definitions.pins import masked
from toolscore.upstream.manager import ServerManager
from toolscore.upstream.server import Server
from toolscore.web.auth.actors import Admin
from toolscore.web.bodies import as_masked_json, body_schema, read_model
from toolscore.web.routes.servers import server_named

_CHANGED_AGAIN = "That is no longer the difference, so nothing was accepted. Read the difference again."


class AcceptedChange(BaseModel):
    """The change to accept, as `changes` listed it."""

    tool: str
    digest: str


def pin_routes(
    servers: ServerManager,
    read_manifest: Callable[[], Manifest],
    lock_path: Callable[[], Path | None],
    masker: SecretMasker,
    audit: AuditLog,
) -> APIRouter:
    routes = APIRouter(prefix="/servers")
    one_writer = asyncio.Lock()

    @routes.get("/{name:path}/changes")
    async def list_changes(name: str) -> Response:
        """The tools that are withheld because they differ from the lock file. A digest identifies each difference."""
        server = server_named(servers, name)
        pinned = _by_name(server.listing.pinned)
        changes = [
            {"tool": tool, "lines": lines, "digest": _digest(pinned.get(_name(offered)), offered)}
            for tool, (offered, lines) in _changes_of(server).items()
        ]
        return as_masked_json(masker, changes)

    @routes.post("/{name:path}/accept", status_code=204, openapi_extra=body_schema(AcceptedChange))
    async def accept_change(name: str, request: Request, by: Admin) -> None:
        """Writes this one tool to the lock file. It answers 409 if the difference is no longer the one of `digest`."""
        accepted = await read_model(request, AcceptedChange, '{"tool": "add", "digest": "..."}')
        server = server_named(servers, name)
        change, path = _changes_of(server).get(accepted.tool), lock_path()
        if change is None or path is None:
            raise HTTPException(409, _CHANGED_AGAIN)
        offered, lines = change
        async with one_writer:
            # The gateway would not read the lock file again while the manifest has problems.
            manifest = (await in_thread(read_manifest)).checked()
            await in_thread(_pin, manifest, path, server.name, offered, accepted.digest)
        await audit.note(by, "tools.accept", server.name, {"tool": accepted.tool, "lines": lines})

    return routes


def _changes_of(server: Server) -> dict[str, tuple[JsonObject, list[str]]]:
    """For each changed tool or skill: what is offered now, masked as in the lock file, and the difference."""
    changes: dict[str, tuple[JsonObject, list[str]]] = {}
    for each in server.variants:
        offered = _by_name(each.listing.definitions)
        changes |= {name: (masked(offered[name], each.entry), lines) for name, lines in each.listing.changes.items()}
    return changes


def _is_skill(definition: JsonObject) -> bool:
    return "name" not in definition


def _name(definition: JsonObject) -> str:
    return str(definition.get("uri" if _is_skill(definition) else "name"))


def _by_name(definitions: ServerDefinitions | None) -> dict[str, JsonObject]:
    return pinnable(definitions) if definitions else {}


def _digest(pinned: JsonObject | None, offered: JsonObject) -> str:
    return hashlib.sha256(canonical([pinned, offered]).encode(errors="backslashreplace")).hexdigest()


def _pin(manifest: Manifest, path: Path, server: str, offered: JsonObject, digest: str) -> None:
    """The file is read afresh, so that what `sync` or a person has just written there is neither lost nor unseen."""
    locked = manifest.read_lock(path)
    pinned = _by_name(locked.get(server))
    if server not in locked or digest != _digest(pinned.get(_name(offered)), offered):
        raise HTTPException(409, _CHANGED_AGAIN)
    pinned[_name(offered)] = offered
    tools = [each for each in pinned.values() if not _is_skill(each)]
    locked[server] = msgspec.structs.replace(locked[server], tools=tools, skills=[*filter(_is_skill, pinned.values())])
    try:
        manifest.trust.write(path, render_lock(locked).encode())
    except OSError as error:
        reason = f"{path} cannot be written: {error.strerror}. Run `toolscore sync` where that file is kept."
        raise HTTPException(409, reason) from None

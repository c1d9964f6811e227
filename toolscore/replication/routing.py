"""Which replica answers a request: the one that it came to, unless its state is in another.

a call to a shared server, a list       here
anything bound to a workspace           the replica that serves that workspace
the repeat of a parked call             the replica that its requestState names
a cancellation, an answer, a goodbye    every replica, since any may have the call
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from toolscore.gateway.hub import Hub
from toolscore.gateway.view import View
from toolscore.protocol import eras, headers, messages
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import Malformed, Message, RequestId
from toolscore.protocol.serving.http import read_body
from toolscore.protocol.serving.reply import App, Receive, Scope, Send, respond
from toolscore.protocol.serving.seal import replica_named
from toolscore.replication.members import Members
from toolscore.replication.peer import Peer, Unreachable

_FORWARDED = "toolscore.forwarded"
_FLUSH: Scope = {"method": "POST", "raw_path": b"/flush", "query_string": b"", "headers": []}
_NEWS: Scope = {**_FLUSH, "raw_path": b"/news"}
_FOR_ALL = (None, eras.CANCELLED, eras.ROOTS_CHANGED, "logging/setLevel")
_FOR_ANY = ("initialize", "notifications/initialized", "ping", "server/discover", "tools/list", "prompts/list")


class Router:
    def __init__(self, hub: Hub, members: Members, closing: asyncio.Event) -> None:
        self.members = members
        self._hub = hub
        self._closing = closing
        hub.replica, hub.flush_others = members.own.id, lambda: self._tell_all(_FLUSH)

    def for_peers(self, front: App) -> App:
        """The application on the port that only replicas can connect to."""
        errands = {_FLUSH["raw_path"]: self._hub.recorder.flush, _NEWS["raw_path"]: self.members.look_again}

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if errand := errands.get(scope["raw_path"]):
                await errand()
                await respond(send, 200)
            else:
                await front({**scope, "scheme": "http", _FORWARDED: True}, receive, send)

        return app

    async def spread_news(self) -> None:
        """That this replica has come or is going: until their next beat, the others would route calls wrongly."""
        await self._tell_all(_NEWS)

    async def serve_mcp(
        self, scope: Scope, receive: Receive, send: Send, view: View, here: Callable[[Receive], Awaitable[None]]
    ) -> None:
        http: Headers = dict(scope["headers"])
        body, message = b"", None
        if scope["method"] == "POST":
            if (read := await read_body(http, receive)) is None:
                return None
            body, receive = read, repeating(read, receive)
            with suppress(Malformed):  # a batch, too
                message = messages.decode(body)
        if message and message.method == "tools/list":
            await self._hub.additions.follow_others()
        if scope["method"] == "DELETE" or (message and message.method in _FOR_ALL):
            if headers.SESSION in http and _FORWARDED not in scope:
                await self._tell_all(scope, body)
            return await here(receive)
        is_endless = scope["method"] == "GET" or bool(message and message.method == "subscriptions/listen")
        request_id = message.request_id if message and not is_endless else None
        while peer := await self._peer_for(scope, view, message):
            if await self.forward(peer, scope, receive, send, request_id, is_endless=is_endless):
                return None
        return await here(receive)

    async def peer_for_workspace(self, scope: Scope, owner: str | None) -> Peer | None:
        return await self.members.serving(owner) if owner and _FORWARDED not in scope else None

    async def binding(self, view: View, name: Any, arguments: Any = None) -> str | None:
        """The workspace whose replica must make this call, if it matters."""
        if isinstance(name, str) and name not in view.table:
            await self._hub.additions.follow_others()
        if not isinstance(name, str) or (tool := view.table.get(name)) is None:
            return view.owner
        entry = tool.server.entry
        if tool.server.is_registry and tool.original == "call" and isinstance(arguments, dict):
            return await self.binding(view.whole, arguments.get("name"), arguments.get("arguments"))
        if entry.added and entry.settings.sandbox and entry.settings.scope == "shared":
            return f".added/{entry.added.id}"  # one process of it, since it may keep state
        may_need_it = tool.server.is_registry or tool.fallbacks or entry.settings.max_result_chars
        return view.owner if entry.settings.scope == "workspace" or may_need_it else None

    async def forward(
        self,
        peer: Peer,
        scope: Scope,
        receive: Receive,
        send: Send,
        request_id: RequestId | None = None,
        *,
        is_endless: bool = False,
    ) -> bool:
        """False if it could not be reached. The request is untouched then, and that peer is not chosen again."""
        try:
            await peer.forward(scope, receive, send, request_id, self._closing if is_endless else None)
        except Unreachable as error:
            await self.members.lose(peer, f"it cannot be reached ({error}). If it is running, check --replica-address")
            return False
        return True

    async def _peer_for(self, scope: Scope, view: View, message: Message | None) -> Peer | None:
        method, params = (message.method, message.params or {}) if message else ("", {})
        if method in _FOR_ANY:
            return None
        if "requestState" in params and (replica := replica_named(params["requestState"])):
            peer = self.members.peers.get(replica)
            return peer if peer and peer.is_listed and _FORWARDED not in scope else None
        if method == "tools/call":
            return await self.peer_for_workspace(
                scope, await self.binding(view, params.get("name"), params.get("arguments"))
            )
        return await self.peer_for_workspace(scope, view.owner)

    async def _tell_all(self, scope: Scope, body: bytes = b"") -> None:
        await asyncio.gather(*(each.tell(scope, body) for each in self.members.peers.values() if each.is_listed))


def repeating(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Scope:
        return unread.pop() if unread else await receive()

    return receive_again

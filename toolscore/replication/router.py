"""Which replica answers a request: the one that it came to, unless its state is in another.

a list, or a call to a shared server     this replica
a request about a task                   this replica, since the store has the task
anything bound to a workspace            the replica that serves that workspace
the repeat of a suspended call           the replica that its requestState names
the resuming of a stream                 the replica that its Last-Event-ID names
a cancellation, an answer or a DELETE    every replica, since any of them may have the call
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from toolscore.gateway.caller_view import CallerView
from toolscore.protocol import eras, headers, messages
from toolscore.protocol.headers import Headers
from toolscore.protocol.messages import MalformedMessage, Message, RequestId
from toolscore.protocol.server.http import read_body
from toolscore.protocol.server.reply import App, Receive, Scope, Send, respond
from toolscore.protocol.server.request_budget import RequestBudget
from toolscore.protocol.server.request_state import replica_named
from toolscore.protocol.server.resumable import last_event_id
from toolscore.records.recorder import Recorder
from toolscore.replication.members import Membership
from toolscore.replication.peer import Peer, PeerUnreachable
from toolscore.upstream.agent_servers.service import AgentServers

_FORWARDED = "toolscore.forwarded"
_FLUSH: Scope = {"method": "POST", "raw_path": b"/flush", "query_string": b"", "headers": []}
_REFRESH: Scope = {**_FLUSH, "raw_path": b"/news"}
_BROADCAST_METHODS = (None, eras.CANCELLED, eras.ROOTS_CHANGED, "logging/setLevel")
_LOCAL_METHODS = ("initialize", "notifications/initialized", "ping", "server/discover", "tools/list", "prompts/list")


class ReplicaRouter:
    """Sends each request to the replica that holds its state."""

    def __init__(
        self, members: Membership, recorder: Recorder, added_servers: AgentServers, closing: asyncio.Event
    ) -> None:
        self.members = members
        self._recorder = recorder
        self._added_servers = added_servers
        self._closing = closing

    async def flush_all(self) -> None:
        """Have every replica store the calls that have ended."""
        await asyncio.gather(self._recorder.flush(), self._broadcast(_FLUSH))

    def peer_app(self, gateway_app: App) -> App:
        """The application on the port that only replicas can connect to."""
        actions = {_FLUSH["raw_path"]: self._recorder.flush, _REFRESH["raw_path"]: self.members.refresh}

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if action := actions.get(scope["raw_path"]):
                await action()
                await respond(send, 200)
            else:
                await gateway_app({**scope, "scheme": "http", _FORWARDED: True}, receive, send)

        return app

    async def announce_change(self) -> None:
        """Tell the others that this replica has joined or is leaving, or they would misroute until their heartbeat."""
        await self._broadcast(_REFRESH)

    async def serve_mcp(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        view: CallerView,
        budget: RequestBudget,
        serve_here: Callable[[Receive], Awaitable[None]],
    ) -> None:
        http: Headers = dict(scope["headers"])
        body, message = b"", None
        if scope["method"] == "POST":
            if (read := await read_body(http, receive, budget, view.identity.agent)) is None:
                return None
            body, receive = read, replay_body(read, receive)
            with suppress(MalformedMessage):  # a batch, too
                message = messages.decode(body)
        if message and message.method == "tools/list":
            await self._added_servers.refresh_if_replicated()
        if scope["method"] == "DELETE" or (message and message.method in _BROADCAST_METHODS):
            if headers.SESSION in http and _FORWARDED not in scope:
                await self._broadcast(scope, body)
            return await serve_here(receive)
        if scope["method"] == "GET" and (place := last_event_id(http)):
            peer = self._named_peer(scope, place.replica)
            if peer and await self.forward(peer, scope, receive, send, place.unanswered):
                return None
            return await serve_here(receive)
        is_endless = scope["method"] == "GET" or bool(message and message.method == "subscriptions/listen")
        request_id = message.request_id if message and not is_endless else None
        while peer := await self._peer_for(scope, view, message):
            if await self.forward(peer, scope, receive, send, request_id, is_endless=is_endless):
                return None
        return await serve_here(receive)

    async def peer_for_workspace(self, scope: Scope, owner: str | None) -> Peer | None:
        return await self.members.peer_serving(owner) if owner and _FORWARDED not in scope else None

    async def placement_key(self, view: CallerView, name: Any, arguments: Any = None) -> str | None:
        """The key whose replica must make this call, usually the caller's workspace. None if any replica can."""
        if isinstance(name, str) and name not in view.tools:
            await self._added_servers.refresh_if_replicated()
        if not isinstance(name, str) or (tool := view.tools.get(name)) is None:
            return view.owner
        entry = tool.server.entry
        if tool.traits.forwards_call and isinstance(arguments, dict):
            return await self.placement_key(view.with_all_servers(), arguments.get("name"), arguments.get("arguments"))
        if entry.addition and entry.settings.sandbox and entry.settings.scope == "shared":
            return f".added/{entry.addition.id}"  # one process of it, since it may keep state
        may_need_workspace = tool.traits.is_meta_tool or tool.fallbacks or entry.settings.max_result_chars
        needs_workspace = entry.settings.scope == "workspace" or tool.traits.acts_on_workspace
        return view.owner if needs_workspace or may_need_workspace else None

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
        except PeerUnreachable as error:
            await self._mark_unreachable(peer, error)
            return False
        return True

    async def connect_for_workspace(self, owner: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        """A connection to the replica that serves a workspace. None if this one does."""
        while peer := await self.members.peer_serving(owner):
            try:
                return await peer.connect()
            except PeerUnreachable as error:
                await self._mark_unreachable(peer, error)
        return None

    async def _mark_unreachable(self, peer: Peer, error: PeerUnreachable) -> None:
        await self.members.mark_dead(peer, f"it cannot be reached ({error}). If it is running, check --replica-address")

    async def _peer_for(self, scope: Scope, view: CallerView, message: Message | None) -> Peer | None:
        method, params = (message.method, message.params or {}) if message else ("", {})
        if method in _LOCAL_METHODS or (method or "").startswith("tasks/"):
            return None
        if "requestState" in params and (replica := replica_named(params["requestState"])):
            return self._named_peer(scope, replica)
        if method == "tools/call":
            return await self.peer_for_workspace(
                scope, await self.placement_key(view, params.get("name"), params.get("arguments"))
            )
        return await self.peer_for_workspace(scope, view.owner)

    def _named_peer(self, scope: Scope, replica: str | None) -> Peer | None:
        peer = self.members.peers.get(replica) if replica else None
        return peer if peer and peer.is_listed and _FORWARDED not in scope else None

    async def _broadcast(self, scope: Scope, body: bytes = b"") -> None:
        await asyncio.gather(*(each.notify(scope, body) for each in self.members.peers.values() if each.is_listed))


def replay_body(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Scope:
        return unread.pop() if unread else await receive()

    return receive_again

"""Handling what one connection says outside any call."""

import json
from collections.abc import Callable

from toolscore.protocol import eras
from toolscore.protocol.client.client import Client
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.log import MAX_LINE_LENGTH, ServerLog
from toolscore.upstream.supervision.instance import Instance
from toolscore.upstream.supervision.live_listing import LiveListing
from toolscore.upstream.supervision.subscriptions import SubscriptionTable


class InstanceObserver:
    """Passes one instance's notifications on to the server's subscriptions, listing and log."""

    def __init__(
        self,
        instance: Instance,
        subscriptions: SubscriptionTable,
        listing: LiveListing | None,
        log: ServerLog,
        relay_log: Callable[[JsonObject, str], None],
    ) -> None:
        """`listing` is None for an instance whose lists are not trusted."""
        self._instance = instance
        self._subscriptions = subscriptions
        self._listing = listing
        self._log = log
        self._relay_log = relay_log
        self._client: Client | None = None

    def attach(self, client: Client) -> None:
        """A list change that comes before this is dropped, since the lists are read after the client has opened."""
        self._client = client

    def on_change(self, method: str, params: JsonObject) -> None:
        if method == eras.RESOURCE_UPDATED:
            self._subscriptions.deliver(self._instance, params)
        elif self._client and self._listing:
            self._listing.note_change(self._client, method)

    def on_log(self, params: JsonObject, owner: str | None) -> None:
        data = params.get("data")
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        self._log.write(f"[{params.get('level')}] {text[:MAX_LINE_LENGTH]}".splitlines())
        if owner:
            self._relay_log(params, owner)

    def on_note(self, text: str) -> None:
        self._log.note(text)

    def on_lost(self, reason: str) -> None:
        if self._client:
            self._instance.lost(self._client, reason)

"""What one connection says outside any call, taken to where it belongs."""

import json
from typing import TYPE_CHECKING

from toolscore.protocol import eras
from toolscore.protocol.client.client import Client
from toolscore.protocol.messages import JsonObject
from toolscore.upstream.supervision.instance import Instance

if TYPE_CHECKING:
    from toolscore.upstream.server import Server


class InstanceObserver:
    def __init__(self, server: "Server", instance: Instance) -> None:
        self.client: Client | None = None  # until it has opened; the lists are read after that anyway
        self._server = server
        self._instance = instance

    def on_change(self, method: str, params: JsonObject) -> None:
        if method == eras.RESOURCE_UPDATED:
            self._server.subscriptions.deliver(self._instance, params)
        elif self.client and self._server.is_trusted(self._instance):
            self._server.listing.note_change(self.client, method)

    def on_log(self, params: JsonObject, owner: str | None) -> None:
        data = params.get("data")
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        self._server.log.write(f"[{params.get('level')}] {text[:8000]}".splitlines())
        if owner:
            self._server.facilities.events.logged(self._server, params, owner)

    def on_note(self, text: str) -> None:
        self._server.log.note(text)

    def on_lost(self, reason: str) -> None:
        if self.client:
            self._instance.lost(self.client, reason)

"""Subscriptions to a server's resources."""

from collections.abc import Iterator
from contextlib import suppress

from toolscore.protocol import eras
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.messages import JsonObject, RpcError
from toolscore.upstream.server import Subscription
from toolscore.upstream.supervision.instance import Instance


class SubscriptionTable:
    """Who watches which of a server's resources. The server is asked once for each, however many callers watch it."""

    def __init__(self) -> None:
        self._instances: dict[Subscription, Instance] = {}

    def __iter__(self) -> Iterator[Subscription]:
        return iter(list(self._instances))

    async def add(self, subscription: Subscription, instance: Instance, client: Client) -> None:
        self._instances[subscription] = instance
        subscription.held_by(self.remove)
        instance.subscriptions += 1
        client.channel.callers.note(subscription.caller)  # the server may log what it is asked to watch
        try:
            await client.changes.subscribe(subscription.uri)
        except BaseException:
            self.remove(subscription)
            raise

    def remove(self, subscription: Subscription) -> None:
        if (instance := self._instances.pop(subscription, None)) is None:
            return
        instance.subscriptions -= 1
        if (client := instance.client) and subscription.uri not in self._uris(instance):
            client.channel.background.spawn(self._unsubscribe(subscription.uri, instance, client))

    async def renew(self, instance: Instance, client: Client) -> None:
        """Subscribe again on a new process, which knows nothing of what the last one was asked."""
        for uri in self._uris(instance):
            with suppress(RpcError, ServerFault):
                await client.changes.subscribe(uri)

    def deliver(self, instance: Instance, params: JsonObject) -> None:
        uri = str(params.get("uri"))
        # An update may name a part of the resource that was subscribed to.
        listeners = {
            each.listener
            for each, serving in self._instances.items()
            if serving is instance and (uri == each.uri or uri.startswith((each.uri.rstrip("/") + "/", each.uri + "#")))
        }
        for listener in listeners:
            listener(eras.RESOURCE_UPDATED, params)

    async def _unsubscribe(self, uri: str, instance: Instance, client: Client) -> None:
        if uri not in self._uris(instance):
            await client.changes.unsubscribe(uri)

    def _uris(self, instance: Instance) -> set[str]:
        return {each.uri for each, serving in self._instances.items() if serving is instance}

"""One agent's own instance of a server."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from toolscore.common import shell_words
from toolscore.common.errors import Failure
from toolscore.common.owners import agent_of
from toolscore.manifest.agent_entry import for_agent
from toolscore.manifest.entry import ServerEntry
from toolscore.protocol import eras
from toolscore.protocol.calls import Caller, Request
from toolscore.protocol.client.client import Client
from toolscore.protocol.client.transport import NotSent, ServerFault
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject, Result, RpcError
from toolscore.sandbox.workspaces.manager import Workspaces
from toolscore.upstream.definitions.cache import DefinitionsCache
from toolscore.upstream.errors import NeedsCredential, RefusedByGateway
from toolscore.upstream.kinds.connector import Connector
from toolscore.upstream.log import ServerLog
from toolscore.upstream.per_agent.credentials import AgentCredentials, credential_names
from toolscore.upstream.per_agent.listing import LOGIN_TOOL, AgentListing
from toolscore.upstream.per_agent.masking import MaskingCaller
from toolscore.upstream.server import ServerEvents, Subscription, logger
from toolscore.upstream.supervision.instance import Instance
from toolscore.upstream.supervision.supervised_server import SupervisedServer
from toolscore.upstream.traits import ToolTraits


class AgentServer(SupervisedServer):
    """A server that runs with one agent's credential, and serves only that agent.

    It reads the credential from the store for each request, so a change takes effect at once on every replica.
    """

    listing: AgentListing
    listing_type = AgentListing

    def __init__(
        self,
        public: SupervisedServer,
        connector: Connector[Any],
        workspaces: Workspaces,
        log: ServerLog,
        cache: DefinitionsCache | None,
        events: ServerEvents,
        credentials: AgentCredentials,
    ) -> None:
        """`public` is the server as the manifest has it. The connector's entry names the agent."""
        super().__init__(connector, workspaces, log, cache, events)
        assert connector.entry.holder
        self.public = public
        self.agent = connector.entry.holder.agent
        self._credentials = credentials
        self._recent = credentials.recent_of(self.agent)
        self._stored = credentials.secrets.of(self.agent)
        self._names = credential_names(public.entry)
        self._values: dict[str, str] | None = None  # None until they have been read
        self._problem: str | None = "needs your own credential."
        self._refusal: RefusedByGateway | None = None  # why its list could not be read
        self._reading = asyncio.Lock()  # or an older read could overwrite a newer one
        self.credential_changed_at = 0.0
        self.follow_public_list()

    @property
    def has_credential(self) -> bool:
        return self._problem is None

    @property
    def link(self) -> str | None:
        return self._credentials.link(self.name, self.agent)

    @property
    def tool_traits(self) -> Mapping[str, ToolTraits]:  # type: ignore[override]
        return {LOGIN_TOOL: ToolTraits(logs_in=True, ignores_ask_patterns=True)} if self.listing.is_placeholder else {}

    @property
    def fault(self) -> ServerFault | None:
        return NeedsCredential(self._problem) if self._problem else super().fault or self._refusal

    def advice(self, fault: ServerFault | None) -> str:
        if isinstance(fault, RefusedByGateway | NotSent):
            return super().advice(fault)
        entry, link = self.public.entry, self.link
        action = "log in" if entry.settings.logs_in_each_agent else "enter it"
        if link:
            where = f"Show the user this link, where they can {action}, and then call again: {link}"
        elif entry.settings.logs_in_each_agent:
            where = (
                f"Start the gateway with `toolscore launch`, and run `toolscore login {shell_words.quote(self.name)}`."
            )
        else:
            missing = [each for each in self._names if each not in (self._values or {})] or self._names
            where = f"Store it with `toolscore secrets set {missing[0]} --agent {self.agent}`."
        if isinstance(fault, NeedsCredential):
            return f"{where}\nNever ask for the credential in the conversation."
        return f"The cause may be the user's own credential for this server. {where}"

    def report(self, text: str, *, warn: bool = False) -> None:
        self.log.note(text)
        if warn:
            logger.warning("%s, for %s, %s", self.name, self.agent, self.entry.redact(text))

    def follow_public_list(self) -> None:
        self.listing.pin(self.public.listing.pinned)
        if not self.listing.is_own:
            self.listing.borrow(self.public.listing.definitions)

    def follow_entry(self) -> None:
        """Take the public server's entry, which has changed only in keys that need no restart."""
        self.update_entry(self._entry_with(self._values or {})[0])

    async def check_credential(self) -> None:
        """Read the credential. If it has changed, what ran with the old one ends after its running calls."""
        async with self._reading:
            try:
                values = await asyncio.to_thread(self._stored.values, self._names)
            except Failure as error:
                raise RefusedByGateway(f"needs your own credential, which cannot be read now. {error}") from None
            if values != self._values and not self.retired:
                self._use(values)

    def _use(self, values: dict[str, str]) -> None:
        is_first_read, self._values = self._values is None, values
        self.credential_changed_at = time.monotonic()
        entry, self._problem = self._entry_with(values)
        self.update_entry(entry)
        for instance in self._pool:
            instance.start_afresh(at_once=self.has_credential and instance.subscriptions > 0)
        self.listing.start_afresh(use_cache=self.has_credential)
        self.follow_public_list()
        # With a credential the list may differ, and it is read when the agent's client asks for it again.
        is_worth_asking = self.has_credential and not self.listing.is_own and not is_first_read
        self._events.definitions_changed(self, set(eras.LIST_CHANGES) if is_worth_asking else set())

    def _entry_with(self, values: dict[str, str]) -> tuple[ServerEntry, str | None]:
        """The entry to run, and why it cannot be run."""
        template = self.public.entry
        missing = [each for each in self._names if each not in values]
        entry, problems = for_agent(template, self.agent, None if missing else values, self._recent)
        if secrets := [f'"{each}"' for each in missing if each in template.agent_secrets]:
            return entry, f"needs your own credential, and your secret {' and '.join(secrets)} is not set."
        if missing:
            return entry, "needs your own credential, and you have not logged in to it."
        return entry, f"cannot use your credential. {problems[0][1]}" if problems else None

    async def _hold(self, caller: Caller, *, stateless: bool = False) -> Instance:
        if caller.owner and agent_of(caller.owner) != self.agent:
            raise RefusedByGateway("runs here with another agent's credential.")
        self._refusal = None
        try:
            await self.check_credential()
            if self._problem:
                raise NeedsCredential(self._problem)
            return await super()._hold(caller, stateless=stateless)
        except RefusedByGateway as refusal:
            self._refusal = None if self.listing.is_own else refusal
            raise

    async def open(self, instance: Instance) -> Client:
        if self._problem:  # it was removed while the instance waited to start
            raise NeedsCredential(self._problem)
        return await super().open(instance)

    async def request(self, request: Request, timeout: float | None = None, param_headers: ParamHeaders = ()) -> Result:
        request = replace(request, caller=MaskingCaller(request.caller, self._recent))
        try:
            result = await super().request(request, timeout, param_headers)
        except RpcError as error:
            raise self._masked_error(error) from None
        masked: Result = self._recent.redactor.masked(result)
        return masked

    async def list_resources(self, caller: Caller) -> list[JsonObject]:
        try:
            resources = await super().list_resources(MaskingCaller(caller, self._recent))
        except RpcError as error:
            raise self._masked_error(error) from None
        masked: list[JsonObject] = self._recent.redactor.masked(resources)
        return masked

    async def subscribe(self, subscription: Subscription) -> None:
        try:
            await super().subscribe(subscription)
        except RpcError as error:
            raise self._masked_error(error) from None

    def _masked_error(self, error: RpcError) -> RpcError:
        return RpcError.from_wire(self._recent.redactor.masked(error.to_wire()))

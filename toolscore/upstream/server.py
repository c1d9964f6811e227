"""One server, as the rest of the gateway uses it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from toolscore.common import shell_words
from toolscore.manifest.entry import ServerEntry
from toolscore.protocol.calls import Caller, Listener, Request
from toolscore.protocol.client.transport import ServerFault
from toolscore.protocol.eras import Era
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import JsonObject, Result
from toolscore.upstream.definitions.listing import Listing
from toolscore.upstream.log import ServerLog
from toolscore.upstream.traits import ToolTraits

logger = logging.getLogger("toolscore")


class ServerState(StrEnum):
    """What a server is doing. If its instances differ, it has whichever of their states comes first here."""

    RUNNING = "running"
    STARTING = "starting"
    RESTARTING = "restarting"
    NEEDS_LOGIN = "needs login"
    FAILED = "failed"
    IDLE = "idle"
    DISABLED = "disabled"


@dataclass(frozen=True)
class ServerStatus:
    """What a server is doing at the moment."""

    state: ServerState
    eras: tuple[Era, ...] = ()  # those that its open connections speak
    pids: tuple[int, ...] = ()
    restarts: int = 0


class Subscription:
    """One caller's interest in the updates of one resource. If an edit replaces the server, it moves too."""

    def __init__(self, uri: str, listener: Listener, caller: Caller) -> None:
        self.uri = uri
        self.listener = listener
        self.caller = caller
        self.released = False
        self._remove: Callable[[Subscription], None] | None = None

    def held_by(self, remove: Callable[["Subscription"], None]) -> None:
        self._remove = remove

    def release(self) -> None:
        self.released = True
        if self._remove:
            self._remove(self)


class Server(ABC):
    """A named source of tools, prompts and resources: a `SupervisedServer`, or a part of the gateway itself."""

    is_in_process = False  # it is part of the gateway, with no process or connection
    fixed_names: Mapping[str, str] = {}  # exposed names that the catalog must not choose, by the tools' own names
    tool_traits: Mapping[str, ToolTraits] = {}  # by the tools' own names

    def __init__(self, entry: ServerEntry, listing: Listing, log: ServerLog) -> None:
        self.entry = entry
        self.name = entry.name
        self.label = entry.label
        self.in_workspace = entry.in_workspace
        self.listing = listing
        self.log = log
        self.retired = False  # the manifest has removed or replaced it

    @property
    def is_changing(self) -> bool:
        """Whether its lists are being read at this moment."""
        return False

    @property
    def checks_param_headers(self) -> bool:
        """Whether a call must repeat in headers the arguments that its tool marks with `x-mcp-header`."""
        return False

    @property
    def fault(self) -> ServerFault | None:
        """Why it is not running, if it has failed."""
        return None

    @property
    def sources_changed(self) -> bool:
        """Whether a file that its tools were loaded from has changed."""
        return any(each.listing.sources_changed for each in self.variants)

    @property
    def variants(self) -> "list[Server]":
        """Itself and, if each agent has its own credential, the server of each agent."""
        return [self]

    def for_agent(self, agent: str) -> "Server":
        """The server that answers this agent. It is another only if each agent has its own credential."""
        return self

    def advice(self, fault: ServerFault | None) -> str:
        """What a caller can do about a fault."""
        return f"Its log: `toolscore logs {shell_words.quote(self.name)}`."

    @abstractmethod
    def status(self) -> ServerStatus: ...

    @abstractmethod
    def discover(self) -> Awaitable[None]:
        """Start reading its lists, which goes on whether or not the result is awaited."""

    @abstractmethod
    async def request(
        self, request: Request, timeout: float | None = None, param_headers: ParamHeaders = ()
    ) -> Result: ...

    @abstractmethod
    async def list_resources(self, caller: Caller) -> list[JsonObject]: ...

    @abstractmethod
    async def subscribe(self, subscription: Subscription) -> None: ...

    @abstractmethod
    def roots_changed(self, owner: str) -> None:
        """Tell it that the client in this workspace has other roots."""

    def notify(self, owner: str, method: str, params: JsonObject) -> None:  # noqa: B027
        """Pass on a custom notification from the client in this workspace, if the server is running."""

    async def read_lists_again(self) -> None:  # noqa: B027
        """For a change that the server had no way to announce."""

    def update_entry(self, entry: ServerEntry) -> None:
        """Take an entry that differs only in keys that need no restart."""
        self.entry = entry

    def report(self, text: str, *, warn: bool = False) -> None:
        """Write to its log and, with `warn`, to the gateway's. The server's name is the text's subject."""
        self.log.note(text)
        if warn:
            logger.warning("%s %s", self.name, self.entry.redact(text))

    async def restart(self) -> None:
        self.report("is being restarted by hand")

    def retire(self) -> None:
        self.retired = True

    async def stop(self, *, drain: bool = False) -> None:
        """With `drain`, its running calls end first."""
        self.retire()


class ServerEvents(Protocol):
    """Receives what servers say outside any call."""

    def definitions_changed(self, server: Server, announced: set[str]) -> None:
        """`announced` has the list-changed notifications that the server itself sent."""

    def logged(self, server: Server, params: JsonObject, owner: str) -> None: ...

"""The one shape that a request has between the two edges, whatever era it came in."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from toolscore.protocol import eras
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import INVALID_PARAMS, MISSING_CAPABILITY, JsonObject, Result, RpcError

Listener: TypeAlias = Callable[[str, JsonObject], None]
Unsubscribe: TypeAlias = Callable[[], None]


class Caller:
    """The channel back to whoever made a request. This base hears nothing and cannot be asked."""

    __slots__ = ("capabilities", "era", "info", "log_level", "owner")

    def __init__(self, owner: str = "") -> None:
        self.owner = owner  # empty for the gateway's own requests
        self.era: eras.Era | None = None
        self.capabilities: JsonObject = {}
        self.info: JsonObject | None = None
        self.log_level: str | None = None

    @property
    def client(self) -> object:
        """Equal for requests from the same program, as far as that can be told."""
        return self.owner, self.info and self.info.get("name")

    @property
    def takes_logs(self) -> bool:
        return self.log_level is not None or self.era is eras.Era.HANDSHAKE

    @property
    def takes_questions(self) -> bool:
        return bool(self.capabilities) and any(map(self.can_answer, eras.QUESTIONS))

    def can_answer(self, method: str) -> bool:
        return self.capabilities.get(eras.QUESTIONS.get(method, "")) is not None

    def require_able_to_answer(self, method: str, params: JsonObject) -> None:
        if not self.can_answer(method):
            raise cannot_answer(method)
        declared = self.capabilities[eras.QUESTIONS[method]]
        parts = {*declared} if isinstance(declared, dict) else set()
        if method == "elicitation/create":
            if (mode := str(params.get("mode", "form"))) not in (parts & {"form", "url"} or {"form"}):
                raise cannot_answer(method, mode)
        elif method == "sampling/createMessage" and "tools" in params and "tools" not in parts:
            raise cannot_answer(method, "tools")

    def progress(self, params: JsonObject) -> None:
        pass

    def notify(self, method: str, params: JsonObject) -> None:
        pass

    async def ask(self, method: str, params: JsonObject) -> Result:
        raise cannot_answer(method)


def cannot_answer(method: str, part: str | None = None) -> RpcError:
    needed = eras.QUESTIONS.get(method, method)
    lacking = f"{needed}.{part}" if part else needed
    reason = f"The server has a question ({method}), and this client does not support {lacking}."
    return RpcError(MISSING_CAPABILITY, reason, {"requiredCapabilities": {needed: {part: {}} if part else {}}})


@dataclass(slots=True)
class Request:
    method: str
    params: JsonObject = field(default_factory=dict)  # without `_meta`; never changed in place
    caller: Caller = field(default_factory=Caller)
    meta: JsonObject = field(default_factory=dict)  # `_meta`, less what belongs to one hop
    # The server's questions are put to the caller meanwhile, even to one that could repeat its request for them.
    must_not_repeat: bool = False

    def text(self, name: str) -> str:
        value = self.params.get(name)
        if not isinstance(value, str):
            raise RpcError(INVALID_PARAMS, f'{self.method} needs "{name}", as a string.')
        return value


@dataclass(frozen=True)
class ServerDescription:
    """What a server says of itself."""

    capabilities: JsonObject
    info: JsonObject
    instructions: str | None = None
    meta: JsonObject = field(default_factory=dict)


class McpService(Protocol):
    """What the serving edge serves, as one particular client sees it."""

    @property
    def agent(self) -> str:
        """Whose limits the client counts against."""

    @property
    def owner(self) -> str:
        """Whose questions and log lines the client may see."""

    @property
    def address(self) -> Hashable:
        """State handed to a client is honoured only at the address that it came from."""

    async def describe(self) -> ServerDescription: ...

    async def handle(self, request: Request) -> Result: ...

    def param_headers(self, tool: str) -> ParamHeaders:
        """The tool's arguments that HTTP clients must repeat in headers."""

    def watch(self, listener: Listener) -> Unsubscribe:
        """Hear of list changes, and of log lines that belong to no call."""

    async def subscribe(self, uri: str, listener: Listener, caller: Caller) -> Unsubscribe: ...

    def roots_changed(self) -> None: ...

"""A request as it travels between the server side and the client side, the same in both eras."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from toolscore.protocol import eras
from toolscore.protocol.headers import ParamHeaders
from toolscore.protocol.messages import INVALID_PARAMS, MISSING_CAPABILITY, JsonObject, Result, RpcError

Listener: TypeAlias = Callable[[str, JsonObject], None]
Unsubscribe: TypeAlias = Callable[[], None]


class Caller:
    """The way back to whoever made a request, for progress, log lines and questions.

    A question is a request from a server to its client: elicitation, sampling or roots. This base class drops
    notifications, and can answer no question.
    """

    __slots__ = ("capabilities", "era", "info", "log_level", "owner", "request_bytes")

    takes_tasks = False  # the request may be answered with an MCP task
    is_task = False  # it has been, so its client no longer waits for it

    def __init__(self, owner: str = "") -> None:
        self.owner = owner  # empty for the gateway's own requests
        self.era: eras.Era | None = None
        self.capabilities: JsonObject = {}
        self.info: JsonObject | None = None
        self.log_level: str | None = None
        self.request_bytes = 0  # the size of its request, if that came over the wire

    @property
    def agent(self) -> str:
        return self.owner.rpartition("/")[0]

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
            mode = str(params.get("mode", "form"))
            modes = parts & {"form", "url"} or {"form"}  # a client that names no mode has forms only
            if mode not in modes:
                raise cannot_answer(method, mode)
        elif method == "sampling/createMessage" and "tools" in params and "tools" not in parts:
            raise cannot_answer(method, "tools")

    def progress(self, params: JsonObject) -> None:
        pass

    def notify(self, method: str, params: JsonObject) -> None:
        pass

    async def ask(self, method: str, params: JsonObject) -> Result:
        raise cannot_answer(method)

    async def become_task(self, status: str | None, *, is_restartable: bool = False) -> None:
        """The call will take long. If the caller takes tasks, it is answered with one now, and the call goes on."""

    def set_task_status(self, status: str | None) -> None:
        pass

    async def set_restartable(self, is_restartable: bool) -> None:
        """Say whether the task has had no effect so far, so that another gateway could start it afresh."""


class ForwardingCaller(Caller):
    """Stands between a server and the real caller. A subclass changes what the server sends, and passes it on."""

    def __init__(self, caller: Caller) -> None:
        super().__init__(caller.owner)
        self.era, self.capabilities, self.info = caller.era, caller.capabilities, caller.info
        self.log_level, self.takes_tasks, self.is_task = caller.log_level, caller.takes_tasks, caller.is_task
        self.request_bytes = caller.request_bytes
        self._caller = caller

    @property
    def client(self) -> object:
        return self._caller.client

    async def become_task(self, status: str | None, *, is_restartable: bool = False) -> None:
        await self._caller.become_task(self._status(status), is_restartable=is_restartable)
        self.is_task = self._caller.is_task

    def set_task_status(self, status: str | None) -> None:
        self._caller.set_task_status(self._status(status))

    async def set_restartable(self, is_restartable: bool) -> None:
        await self._caller.set_restartable(is_restartable)

    def _status(self, status: str | None) -> str | None:
        return status


def cannot_answer(method: str, part: str | None = None) -> RpcError:
    needed = eras.QUESTIONS.get(method, method)
    missing = f"{needed}.{part}" if part else needed
    reason = f"The server has a question ({method}), and this client does not support {missing}."
    return RpcError(MISSING_CAPABILITY, reason, {"requiredCapabilities": {needed: {part: {}} if part else {}}})


@dataclass(slots=True)
class Request:
    """An MCP request, together with the caller that made it."""

    method: str
    params: JsonObject = field(default_factory=dict)  # without `_meta`; never changed in place
    caller: Caller = field(default_factory=Caller)
    meta: JsonObject = field(default_factory=dict)  # `_meta`, without the keys that describe one connection
    # A stateless caller usually answers a question by repeating its request. If this is set, the request is sent
    # only once, and the caller is asked while it runs.
    must_not_repeat: bool = False
    as_task: bool = False  # offer the server a task, if it has them
    on_own_route: bool = False  # the caller chose this one server, so extensions that we do not know pass through

    def text(self, name: str) -> str:
        value = self.params.get(name)
        if not isinstance(value, str):
            raise RpcError(INVALID_PARAMS, f'{self.method} needs "{name}", as a string.')
        return value


@dataclass(frozen=True)
class ServerDescription:
    """The capabilities, name and instructions that a server gives when a client connects."""

    capabilities: JsonObject
    info: JsonObject
    instructions: str | None = None
    meta: JsonObject = field(default_factory=dict)


class McpService(Protocol):
    """What an MCP server must implement to be served. An instance stands for one client's view of it."""

    @property
    def agent(self) -> str:
        """The agent whose limits the client counts against."""

    @property
    def owner(self) -> str:
        """The workspace whose questions and log lines the client may see."""

    @property
    def address(self) -> Hashable:
        """Where the client is connected. A session id or a `requestState` is valid only at its own address."""

    async def describe(self) -> ServerDescription: ...

    async def handle(self, request: Request) -> Result: ...

    def param_headers(self, tool: str) -> ParamHeaders:
        """The tool's arguments that HTTP clients must repeat in headers."""

    def watch(self, listener: Listener) -> Unsubscribe:
        """Hear of list changes, and of log lines that belong to no call."""

    async def subscribe(self, uri: str, listener: Listener, caller: Caller) -> Unsubscribe: ...

    def notify(self, method: str, params: JsonObject) -> None:
        """Take a notification from the client."""

"""A tool call on its way through the gateway."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from toolscore.kit.errors import UsageError
from toolscore.protocol.calling.transport import ServerFault
from toolscore.protocol.calls import Request
from toolscore.protocol.messages import Result
from toolscore.registry.shelf import Tool
from toolscore.store.home import DEFAULT_WORKSPACE
from toolscore.store.record import Record

if TYPE_CHECKING:
    from toolscore.gateway.hub import Hub
    from toolscore.gateway.view import View

_WORKSPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_RUN = re.compile(r"[^\x00-\x1f\x7f/\ud800-\udfff]{1,128}")


class Identity(NamedTuple):
    agent: str
    workspace: str = DEFAULT_WORKSPACE
    run: str | None = None  # the label, if the caller gave one

    @property
    def owner(self) -> str:
        return f"{self.agent}/{self.workspace}"

    def checked(self) -> "Identity":
        if not _WORKSPACE.fullmatch(self.workspace):
            raise UsageError("A workspace's name has up to 64 letters, digits, dots, hyphens and underscores.")
        if self.run is not None and not _RUN.fullmatch(self.run):
            raise UsageError("A run's label has up to 128 characters, none of them a slash or a control character.")
        return self


@dataclass(slots=True)
class Call:
    hub: "Hub"
    view: "View"  # the way that it came in
    tool: Tool
    name: str  # as the caller wrote it
    arguments: Any  # an object, once it has been validated
    request: Request
    record: Record  # the layer that decides how the call ends sets its outcome
    parent: "Call | None" = None
    child: Record | None = None  # of the last call that this one made
    fault: ServerFault | None = None  # why the server gave no answer

    @property
    def is_its_own(self) -> bool:
        """Whether the agent or its code chose to make it. Any other is only a part of its parent."""
        return self.parent is None or self.view.is_in_cell != self.parent.view.is_in_cell

    @property
    def tried(self) -> list[str]:
        """The tools of this call and of those that led to it."""
        return [self.tool.name, *(self.parent.tried if self.parent else ())]


Handler: TypeAlias = Callable[[Call], Awaitable[Result]]
Layer: TypeAlias = Callable[[Handler, Call], Awaitable[Result]]

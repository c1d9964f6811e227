"""The tools of the `memory` server."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from toolscore import Context, tool
from toolscore.common.workspace import WorkspaceEnv

from .._shared.errors import CallerError
from .selection import MemoryFilter

if TYPE_CHECKING:
    from .service import MemoryService

Limit = Annotated[int, Field(ge=1, le=100)]
NOTHING: dict[str, Any] = {}  # a default that keeps "or null" out of the schemas


class Memory:
    """The tools that store and find an agent's memories. The store is opened on the first call."""

    def __init__(self, env: WorkspaceEnv) -> None:
        self._env = env
        self._memory_service: MemoryService | None = None
        self._lock = threading.Lock()

    @tool(idempotent=True)
    def add(
        self, ctx: Context, text: str, collection: str = "", metadata: dict[str, Any] = NOTHING, replaces: str = ""
    ) -> dict[str, Any]:
        """Remember a text for later conversations. The same text is kept once.

        Args:
            metadata: Flat values to filter by, as in {"topic": "travel", "year": 2026}.
            replaces: The id of a memory that this one makes outdated.
        """
        return self._service(ctx).add(_owner(ctx), text, collection, metadata, replaces)

    @tool(read_only=True)
    def query(
        self,
        ctx: Context,
        query: str,
        collection: str = "",
        where: dict[str, Any] = NOTHING,
        contains: str = "",
        limit: Limit = 5,
    ) -> dict[str, Any]:
        """Find memories by meaning and words, in one collection or in all. Best first, but newer versions lead.

        Args:
            where: Metadata filter, as in {"year": {"$gte": 2020}}: $eq $ne $gt $gte $lt $lte $in $nin $and $or.
            contains: Exact text that they must have.
        """
        if not query.strip():
            raise CallerError("The query is empty. To list memories, use get.")
        return self._service(ctx).query(_owner(ctx), query, limit, MemoryFilter(collection, where, contains))

    @tool(read_only=True)
    def get(
        self,
        ctx: Context,
        id: str = "",
        collection: str = "",
        where: dict[str, Any] = NOTHING,
        contains: str = "",
        limit: Limit = 20,
        offset: Annotated[int, Field(ge=0)] = 0,
    ) -> dict[str, Any]:
        """Get one memory whole by its id; or list them, newest first, with the filters of query."""
        if id:
            return self._service(ctx).get(_owner(ctx), id)
        return self._service(ctx).list_page(_owner(ctx), limit, offset, MemoryFilter(collection, where, contains))

    @tool(idempotent=True)
    def update(self, ctx: Context, id: str, text: str = "", metadata: dict[str, Any] = NOTHING) -> dict[str, Any]:
        """Replace a memory's text, or merge in metadata; null removes a key."""
        if not (text or metadata):
            raise CallerError("Give the new text, metadata, or both.")
        return self._service(ctx).update(_owner(ctx), id, text, metadata)

    @tool(destructive=True, idempotent=True)
    def delete(
        self, ctx: Context, id: str = "", collection: str = "", where: dict[str, Any] = NOTHING
    ) -> dict[str, Any]:
        """Forget one memory by its id; or all in a collection, or all that match a filter."""
        if bool(id) == bool(collection or where):
            raise CallerError(
                "Say what to forget: either an id, or a collection and a where filter, or one of those two."
            )
        return self._service(ctx).delete(_owner(ctx), id, MemoryFilter(collection, where))

    def _service(self, ctx: Context) -> "MemoryService":
        with self._lock:
            if self._memory_service is None:
                from .._shared.embedding import server_model
                from .service import MemoryService

                self._memory_service = MemoryService(
                    Path(self._env.home, "memory.db"), server_model(self._env, ctx.options)
                )
            return self._memory_service


def _owner(ctx: Context) -> str:
    return f"{ctx.agent}/{ctx.workspace}" if ctx.options.get("scope") == "workspace" else ctx.agent

"""What every kind of storage provides."""

from typing import Protocol

from toolscore.common.errors import Failure


class WorkspaceInUse(Failure):
    pass


class Register(Protocol):
    async def listed(self, owner: str | None = None) -> dict[str, bool]:
        """All, or only this one if it exists; and whether each is known to be running."""

    async def create(self, owner: str) -> bool:
        """False if it exists."""

    async def remove(self, owner: str) -> None: ...

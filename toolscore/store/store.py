"""Everything stored, behind one handle."""

from types import TracebackType

from toolscore.store.agents import Agents
from toolscore.store.database import Database
from toolscore.store.home import Home
from toolscore.store.secrets import Secrets


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._database = Database(home)
        self.agents = Agents(self._database)
        self.secrets = Secrets(self._database, home)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

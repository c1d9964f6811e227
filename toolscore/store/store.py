"""Everything stored, behind one handle."""

from types import TracebackType

from toolscore.store.additions import Additions
from toolscore.store.agents import Agents
from toolscore.store.approvals import Approvals
from toolscore.store.batches import Batches
from toolscore.store.cipher import Cipher
from toolscore.store.database import Database
from toolscore.store.history import History
from toolscore.store.home import Home
from toolscore.store.retention import Retention
from toolscore.store.secrets import Secrets


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._database = Database(home)
        self.agents = Agents(self._database)
        self.secrets = Secrets(self._database, home)
        self.approvals = Approvals(self._database, Cipher(home, "approvals"))
        self.additions = Additions(self._database, Cipher(home, "additions"))
        self.batches = Batches(self._database)
        self.history = History(self._database)
        self.retention = Retention(self._database)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

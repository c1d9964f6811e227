"""Everything stored, behind one handle."""

import os
from types import TracebackType

from toolscore.common.environment import DATABASE_URL
from toolscore.store.additions import Additions
from toolscore.store.admissions import Admissions
from toolscore.store.agents import Agents
from toolscore.store.approvals import Approvals
from toolscore.store.batches import Batches
from toolscore.store.cipher import Cipher
from toolscore.store.database import open_database
from toolscore.store.history import History
from toolscore.store.home import Home
from toolscore.store.places import Places
from toolscore.store.replicas import Replicas
from toolscore.store.retention import Retention
from toolscore.store.secrets import Secrets
from toolscore.store.tasks import Tasks


class Store:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.database = open_database(home, os.environ.get(DATABASE_URL))
        self.is_shared = self.database.is_shared
        self.agents = Agents(self.database)
        self.secrets = Secrets(self.database, home)
        self.approvals = Approvals(self.database, Cipher(home, "approvals"))
        self.additions = Additions(self.database, Cipher(home, "additions"))
        self.batches = Batches(self.database)
        self.history = History(self.database)
        self.tasks = Tasks(self.database)
        self.replicas = Replicas(self.database)
        self.places = Places(self.database, home)
        self.admissions = Admissions(self.database)
        self.retention = Retention(self.database)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

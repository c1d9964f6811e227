"""Everything stored, behind one handle."""

import os
from types import TracebackType

from toolscore.common.environment import DATABASE_URL
from toolscore.store.additions import AdditionStore
from toolscore.store.admins import AdminStore
from toolscore.store.agent_secrets import AgentSecrets
from toolscore.store.agents import AgentStore
from toolscore.store.approvals import ApprovalStore
from toolscore.store.audit import AuditLog
from toolscore.store.batches import BatchStore
from toolscore.store.cipher import Cipher
from toolscore.store.database import open_database
from toolscore.store.history import CallHistory
from toolscore.store.home import Home
from toolscore.store.logins import EndedLogins
from toolscore.store.mcp_tasks import McpTaskStore
from toolscore.store.payload_files import PayloadFiles
from toolscore.store.placements import WorkspacePlacements
from toolscore.store.previews import PreviewStore
from toolscore.store.rate_limits import RateLimitStore
from toolscore.store.replicas import ReplicaStore
from toolscore.store.retention import Retention
from toolscore.store.searches import SearchStore
from toolscore.store.secrets import SecretStore
from toolscore.store.sign_in.accounts import AccountStore
from toolscore.store.sign_in.clients import ClientStore
from toolscore.store.sign_in.grants import GrantStore
from toolscore.store.tasks import TaskStore
from toolscore.store.temporary_workspaces import TemporaryWorkspaceStore
from toolscore.store.trajectories import TrajectoryStore


class Store:
    """Opens the database, and offers one object for each kind of thing that it holds."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.database = open_database(home, os.environ.get(DATABASE_URL))
        self.is_shared = self.database.is_shared
        self.audit = AuditLog(self.database)
        self.admins = AdminStore(self.database, self.audit)
        self.agents = AgentStore(self.database, self.audit)
        self.ended_logins = EndedLogins(self.database)
        self.secrets = SecretStore(self.database, home)
        self.approvals = ApprovalStore(self.database, Cipher(home, "approvals"), self.audit)
        self.agent_secrets = AgentSecrets(self.database, home)
        self.additions = AdditionStore(self.database, Cipher(home, "additions"))
        self.mcp_tasks = McpTaskStore(self.database, Cipher(home, "mcp tasks"))
        self.previews = PreviewStore(self.database, self.agents, home)
        self.oauth_clients = ClientStore(self.database)
        self.grants = GrantStore(self.database, self.agents, self.audit, home)
        self.openid_accounts = AccountStore(self.database, self.audit)
        payload_files = PayloadFiles(self.database, home)
        self.batches = BatchStore(self.database, payload_files)
        self.history = CallHistory(self.database, payload_files)
        self.trajectories = TrajectoryStore(self.database)
        self.searches = SearchStore(self.database)
        self.tasks = TaskStore(self.database)
        self.temporary_workspaces = TemporaryWorkspaceStore(self.database)
        self.replicas = ReplicaStore(self.database)
        self.placements = WorkspacePlacements(self.database, home)
        self.rate_limits = RateLimitStore(self.database)
        self.retention = Retention(self.database, payload_files)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

"""The current tables. The scripts in `migrations/` bring a database up to them."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, String, Table, Text

REVISION = "0020"

metadata = MetaData()

agents = Table(
    "agents",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("key_hash", String(64), nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

secrets = Table(
    "secrets",
    metadata,
    Column("name", String(255), primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("updated_at", Double, nullable=False),
)

# A manifest that has recorded calls. Its limits are here, so that whichever gateway trims them goes by those.
sources = Table(
    "sources",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("paths", Text, nullable=False),
    Column("max_age", Double, nullable=False),
    Column("max_size", BigInteger, nullable=False),
)

# The total size of each agent's calls, which would be too slow to add up.
call_sizes = Table(
    "call_sizes",
    metadata,
    Column("source", String(16), primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
)

calls = Table(
    "calls",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),  # in the order of storing
    Column("id", String(24), nullable=False),
    Column("source", String(16), nullable=False),
    Column("started", Double, nullable=False),
    Column("agent", Text, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("run", Text, nullable=False),
    Column("route", Text),
    Column("parent", String(24)),
    Column("server", Text),
    Column("tool", Text, nullable=False),
    Column("outcome", String(16), nullable=False),
    Column("seconds", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("fallback", Text),
    Column("error", Text),
    Column("raised", Boolean, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("arguments", LargeBinary),  # this and the result are in `payloads` if they are large
    Column("result", LargeBinary),
    Column("checkpoint", String(32)),
    Column("shape", String(12)),
    Column("unknown_arguments", Text),
    Column("tokens", Integer),
    Index("calls_of_a_run", "run", "agent", "id"),
    Index("calls_by_age", "source", "started"),
    Index("calls_of_an_agent", "source", "agent", "started"),
    sqlite_autoincrement=True,
)

payloads = Table(
    "payloads",
    metadata,
    Column("call", String(24), primary_key=True),
    Column("agent", Text, nullable=False),
    Column("arguments", LargeBinary),
    Column("result", LargeBinary),
    Column("whole", LargeBinary),
    Column("is_in_file", Boolean),  # then the three above are null
)

runs = Table(
    "runs",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("source", String(16), nullable=False),
    Column("automatic_in", Text),  # the workspace, if the gateway chose the label
    Column("started", Double, nullable=False),
    Column("last_used", Double, nullable=False),
    Column("calls", BigInteger, nullable=False),
    Column("trimmed", BigInteger, nullable=False),
    Column("details", LargeBinary),
    Index("runs_by_use", "last_used"),
    Index("runs_by_start", "started", "agent", "label"),
)

toolsets = Table(
    "toolsets",
    metadata,
    Column("digest", String(32), primary_key=True),
    Column("compressed", LargeBinary, nullable=False),
)

run_toolsets = Table(
    "run_toolsets",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("toolset", String(32), primary_key=True),
    Column("is_direct", Boolean, primary_key=True),  # false if only a call made by another call used it
    Column("first_used", Double, nullable=False),
)

# What the model of a run was sent, and what it said.
trajectories = Table(
    "trajectories",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("source", String(16), nullable=False),
    Column("updated", Double, nullable=False),
    Column("size", BigInteger, nullable=False),  # of its entries and parts
    Index("trajectories_by_age", "source", "updated"),
)

trajectory_entries = Table(
    "trajectory_entries",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)

trajectory_parts = Table(
    "trajectory_parts",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
    Column("digest", String(32), nullable=False),
    Index("trajectory_parts_by_digest", "agent", "run", "digest"),
)

evidence = Table(
    "evidence",
    metadata,
    Column("version", String(32), primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("updated", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("evidence_by_age", "updated"),
)

# Recent searches for tools, which are kept until it is known what they led to.
searches = Table(
    "searches",
    metadata,
    Column("id", String(24), primary_key=True),  # sorts by time, among the ids of calls
    Column("source", String(16), nullable=False),
    Column("started", Double, nullable=False),
    Column("agent", Text, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("run", Text),  # if the caller gave a label
    Column("query", Text, nullable=False),
    Column("listed", Text, nullable=False),  # the names of the tools that it found, with spaces between
    Column("is_led_by_score", Boolean, nullable=False),
    Column("tool", Text),  # the tool that it has led to so far
)

# The tools that agents used after their searches, from which the ranking learns.
search_uses = Table(
    "search_uses",
    metadata,
    Column("key", String(32), primary_key=True),  # a hash of the agent, the tool and the query
    Column("source", String(16), nullable=False),
    Column("agent", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("query", Text, nullable=False),
    Column("used", Double, nullable=False),
    Column("is_confirmed", Boolean, nullable=False),
    Column("model", Text),
    Column("vector", LargeBinary),
    Column("shortfall", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Index("search_uses_of_a_tool", "agent", "tool", "used"),
    Index("search_uses_by_age", "source", "used"),
    Index("search_uses_by_update", "updated"),
)

approvals = Table(
    "approvals",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("kind", String(16), nullable=False),  # approval, question or install
    Column("agent", Text, nullable=False),
    Column("workspace", Text, nullable=False),
    Column("run", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("digest", String(64), nullable=False),  # a hash of exactly what was asked for
    Column("arguments", LargeBinary, nullable=False),  # these are shown to a person, so secrets are masked
    Column("state", String(16), nullable=False),
    Column("reply", Text),
    Column("is_used", Boolean, nullable=False),
    Column("in_client", Boolean),  # true if the agent's own client brought the decision
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("decided", Double),
    Column("decider_kind", String(16)),
    Column("decider_name", Text),
    Column("keeps_arguments", Boolean),  # whether the audit log may quote them
    # A withdrawn request has the state "denied", and the reason as its reply. Who decided it earlier stays above.
    Column("withdrawn", Double),
    Column("withdrawn_from", String(16)),  # the state that it had then
    Column("withdrawer_kind", String(16)),
    Column("withdrawer_name", Text),
    Index("approvals_by_expiry", "expires"),
)

admins = Table(
    "admins",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("token_hash", String(64), nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

audit = Table(
    "audit",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),  # in the order of storing
    Column("time", Double, nullable=False),
    Column("actor_kind", String(16), nullable=False),
    Column("actor_name", Text, nullable=False),
    Column("action", String(64), nullable=False),
    Column("target", Text, nullable=False),
    Column("details", LargeBinary, nullable=False),
    Column("agent", Text),  # to whom, or to whose things, it was done
    Index("audit_by_age", "time"),
    Index("audit_of_an_actor", "actor_kind", "actor_name", "action", "position"),
    sqlite_autoincrement=True,
)

# What each manifest said when it was last applied, from which the audit log learns what an edit changed.
audit_manifests = Table(
    "audit_manifests",
    metadata,
    Column("source", String(16), primary_key=True),
    Column("settings", LargeBinary, nullable=False),  # without secrets
    Column("max_age", Double, nullable=False),  # of the log's entries. The longest of all manifests counts
)

# The calls that clients follow as MCP tasks. The last four columns are encrypted.
mcp_tasks = Table(
    "mcp_tasks",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("agent", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("source", String(16), nullable=False),
    Column("status", String(16), nullable=False),  # running, completed, failed or cancelled
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("gateway", String(16)),  # the one that is running it
    Column("heartbeat", Double, nullable=False),
    Column("details", LargeBinary, nullable=False),
    Column("answers", LargeBinary),  # the client's, until that gateway has taken them
    Column("request", LargeBinary),  # only while the call could be started afresh
    Column("outcome", LargeBinary),
    Index("mcp_tasks_by_agent", "agent", "created"),
    Index("mcp_tasks_by_gateway", "gateway"),
    Index("mcp_tasks_by_expiry", "expires"),
)

# The servers that agents have created or installed.
additions = Table(
    "additions",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("agent", Text, nullable=False),
    Column("label", String(32), nullable=False),
    Column("origin", Text),  # its name in the server registry
    Column("version", Text),
    Column("is_shared", Boolean, nullable=False),
    Column("sealed", LargeBinary, nullable=False),  # its entry, source, secrets and offer
    Column("updated", Double, nullable=False),
    Index("additions_by_label", "label", "agent", unique=True),
)

# The gateways that are running on a shared database.
replicas = Table(
    "replicas",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("url", Text, nullable=False),  # where the others reach it
    Column("disk", String(16), nullable=False),
    Column("fingerprints", Text, nullable=False),  # the fingerprints of its keys
    Column("is_draining", Boolean, nullable=False),
    Column("beat", BigInteger, nullable=False),
)

# Where each workspace is, among replicas.
places = Table(
    "places",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("replica", String(16)),  # the replica that serves it
    Column("disk", String(16)),  # the home that has its files, if they are on a replica's disk
    Column("is_running", Boolean, nullable=False),
    Index("places_by_replica", "replica"),
)

# The recent and running calls of agents that have limits, among replicas.
admissions = Table(
    "admissions",
    metadata,
    Column("call", String(24), primary_key=True),
    Column("agent", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("running_on", String(16)),
    Index("admissions_by_age", "agent", "started"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("agent", Text, nullable=False),
    Column("source", String(16), nullable=False),
    Column("state", String(16), nullable=False),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Column("runner", String(32)),  # the id of whoever has claimed it
    Column("heartbeat", Double),
    Index("tasks_of_an_agent", "agent", "created"),
    Index("tasks_by_age", "created"),
)

task_steps = Table(
    "task_steps",
    metadata,
    Column("task", String(16), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("is_open", Boolean, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# The browser logins that were ended, and the login links that were used. Each stays until it would have expired.
ended_logins = Table(
    "ended_logins",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("expires", Double, nullable=False),
)

# The OAuth clients that sign-in knows.
oauth_clients = Table(
    "oauth_clients",
    metadata,
    Column("id", Text, primary_key=True),
    Column("description", LargeBinary, nullable=False),
    Column("secret_hash", String(64)),
    Column("fresh_until", Double),
    Column("is_approved", Boolean, nullable=False),  # someone has consented to it
    Column("updated", Double, nullable=False),
    Index("oauth_clients_by_age", "is_approved", "updated"),
)

# One person's consent to one client.
oauth_grants = Table(
    "oauth_grants",
    metadata,
    Column("id", String(16), primary_key=True),
    Column("agent", String(64), nullable=False),
    Column("key_check", String(64), nullable=False),  # a hash that matches only while the agent has the same key
    Column("client_id", Text, nullable=False),
    Column("client_name", Text, nullable=False),
    Column("redirect_uri", Text, nullable=False),
    Column("resource", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("code_challenge", String(128), nullable=False),
    Column("created", Double, nullable=False),
    Column("renewed", Double),
    Column("expires", Double, nullable=False),
    Index("oauth_grants_of_an_agent", "agent", "created"),
)

oauth_tokens = Table(
    "oauth_tokens",
    metadata,
    Column("hash", String(64), primary_key=True),
    Column("kind", String(16), nullable=False),
    Column("grant_id", String(16), nullable=False),
    Column("resource", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("repeatable_until", Double),  # set when it is first exchanged
    Index("oauth_tokens_of_a_grant", "grant_id", "created"),
)

# The agent that each account at an OpenID provider is.
openid_accounts = Table(
    "openid_accounts",
    metadata,
    Column("hash", String(64), primary_key=True),  # of the issuer and the subject
    Column("agent", String(64), nullable=False),
    Column("key_hash", String(64), nullable=False),  # the agent's, when it was made
)

# The workspaces of episodes, and those that hold their starting states. Each is removed once it has expired.
temporary_workspaces = Table(
    "temporary_workspaces",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("owner", Text, nullable=False),
    Column("source", String(16), nullable=False),
    Column("expires", Double, nullable=False),
    Column("episode", LargeBinary),  # JSON with the episode's checks. A starting state has none
)

# The links to ports that are served in workspaces.
previews = Table(
    "previews",
    metadata,
    Column("token_hash", String(64), primary_key=True),
    Column("owner", Text, nullable=False),
    Column("port", Integer, nullable=False),
    Column("key_check", String(64), nullable=False),  # a hash that matches only while the agent has the same key
    Column("expires", Double, nullable=False),
    Index("previews_of_a_workspace", "owner", "expires"),
)

# The checkpoints of workspaces in a cluster. A workspace on disk has these three tables in a file of its own.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("id", String(32), nullable=False),
    Column("is_kept", Boolean, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

checkpoint_objects = Table(
    "checkpoint_objects",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("digest", String(32), primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

checkpoint_state = Table(
    "checkpoint_state",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),  # of the workspace's objects
    Column("generation", BigInteger, nullable=False),
    Column("unfinished", LargeBinary),
)

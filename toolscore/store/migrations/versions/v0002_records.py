"""Calls, runs, and the evidence behind scores."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_calls()
    _create_runs()
    op.create_table(
        "sources",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("paths", sa.Text, nullable=False),
        sa.Column("max_age", sa.Double, nullable=False),
        sa.Column("max_size", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "evidence",
        sa.Column("version", sa.String(32), primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.Index("evidence_by_age", "updated"),
    )


def _create_calls() -> None:
    op.create_table(
        "calls",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.String(24), nullable=False),
        sa.Column("source", sa.String(16), nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("route", sa.Text),
        sa.Column("parent", sa.String(24)),
        sa.Column("server", sa.Text),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("outcome", sa.String(16), nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("fallback", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("raised", sa.Boolean, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("arguments", sa.LargeBinary),
        sa.Column("result", sa.LargeBinary),
        sa.Index("calls_of_a_run", "run", "agent", "id"),
        sa.Index("calls_by_age", "source", "started"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "payloads",
        sa.Column("call", sa.String(24), primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("arguments", sa.LargeBinary),
        sa.Column("result", sa.LargeBinary),
        sa.Column("whole", sa.LargeBinary),
    )


def _create_runs() -> None:
    op.create_table(
        "runs",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("source", sa.String(16), nullable=False),
        sa.Column("automatic_in", sa.Text),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("last_used", sa.Double, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("trimmed", sa.BigInteger, nullable=False),
        sa.Column("details", sa.LargeBinary),
        sa.Index("runs_by_use", "last_used"),
    )
    op.create_table(
        "toolsets",
        sa.Column("digest", sa.String(32), primary_key=True),
        sa.Column("compressed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "run_toolsets",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("toolset", sa.String(32), primary_key=True),
        sa.Column("is_direct", sa.Boolean, primary_key=True),
        sa.Column("first_used", sa.Double, nullable=False),
    )

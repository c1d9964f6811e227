"""Searches for tools, and the uses that they led to."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "searches",
        sa.Column("id", sa.String(24), primary_key=True),
        sa.Column("source", sa.String(16), nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("query", sa.Text, nullable=False),
        sa.Column("listed", sa.Text, nullable=False),
        sa.Column("is_led_by_score", sa.Boolean, nullable=False),
        sa.Column("tool", sa.Text),
    )
    op.create_table(
        "search_uses",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("source", sa.String(16), nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("query", sa.Text, nullable=False),
        sa.Column("used", sa.Double, nullable=False),
        sa.Column("is_confirmed", sa.Boolean, nullable=False),
        sa.Column("model", sa.Text),
        sa.Column("vector", sa.LargeBinary),
        sa.Column("shortfall", sa.Double, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Index("search_uses_of_a_tool", "agent", "tool", "used"),
        sa.Index("search_uses_by_age", "source", "used"),
        sa.Index("search_uses_by_update", "updated"),
    )

"""Marks the payloads that are in files, and counts the size of calls for each agent."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("payloads", sa.Column("is_in_file", sa.Boolean))
    op.create_index("calls_of_an_agent", "calls", ["source", "agent", "started"])
    op.create_table(
        "call_sizes",
        sa.Column("source", sa.String(16), primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("size", sa.BigInteger, nullable=False),
    )
    op.execute("INSERT INTO call_sizes SELECT source, agent, sum(size) FROM calls GROUP BY source, agent")
    with op.batch_alter_table("sources") as table:
        table.drop_column("size")

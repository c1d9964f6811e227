"""What replicas share."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "replicas",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("disk", sa.String(16), nullable=False),
        sa.Column("fingerprints", sa.Text, nullable=False),
        sa.Column("is_draining", sa.Boolean, nullable=False),
        sa.Column("beat", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "places",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("replica", sa.String(16)),
        sa.Column("disk", sa.String(16)),
        sa.Column("is_running", sa.Boolean, nullable=False),
        sa.Index("places_by_replica", "replica"),
    )
    op.create_table(
        "admissions",
        sa.Column("call", sa.String(24), primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("running_on", sa.String(16)),
        sa.Index("admissions_by_age", "agent", "started"),
    )

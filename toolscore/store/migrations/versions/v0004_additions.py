"""The servers that agents have created or installed, and where an approval was decided."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("approvals", sa.Column("in_client", sa.Boolean))
    op.create_table(
        "additions",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("label", sa.String(32), nullable=False),
        sa.Column("origin", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("is_shared", sa.Boolean, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Index("additions_by_label", "label", "agent", unique=True),
    )

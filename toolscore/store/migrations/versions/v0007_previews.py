"""Preview links."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "previews",
        sa.Column("token_hash", sa.String(64), primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("port", sa.Integer, nullable=False),
        sa.Column("key_check", sa.String(64), nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Index("previews_of_a_workspace", "owner", "expires"),
    )

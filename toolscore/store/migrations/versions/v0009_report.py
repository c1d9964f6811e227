"""What the report groups and adds up: each call's error shape, unknown arguments and tokens."""

from contextlib import suppress

import msgspec
import sqlalchemy as sa
from alembic import op

from toolscore.common.error_shapes import shape_of

revision = "0009"
down_revision = "0008"

_NEXT_ERRORS = sa.text(
    "SELECT position, tool, outcome, error, arguments FROM calls WHERE error IS NOT NULL AND position > :last "
    "ORDER BY position LIMIT 2000"
)


def upgrade() -> None:
    op.add_column("calls", sa.Column("shape", sa.String(12)))
    op.add_column("calls", sa.Column("unknown_arguments", sa.Text))
    op.add_column("calls", sa.Column("tokens", sa.Integer))
    connection, last = op.get_bind(), 0
    while rows := connection.execute(_NEXT_ERRORS, {"last": last}).all():
        shapes = [{"position": row.position, "shape": _shape(*row[1:])} for row in rows]
        connection.execute(sa.text("UPDATE calls SET shape = :shape WHERE position = :position"), shapes)
        last = rows[-1].position


def _shape(tool: str, outcome: str, error: str, stored_arguments: bytes | None) -> str:
    arguments = None
    with suppress(msgspec.DecodeError, RecursionError):
        arguments = msgspec.json.decode(stored_arguments or b"null")
    return shape_of(error, tool, arguments, keeps_names=outcome == "bad_arguments")

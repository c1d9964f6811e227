"""Adds the indexes by which the lists of runs and of tasks find a page."""

from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_index("runs_by_start", "runs", ["started", "agent", "label"])
    op.create_index("tasks_by_age", "tasks", ["created"])

"""An index of the jobs that no hold keeps from the fleet, by host."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

HOST = sa.text("split_part(url, '/', 3)")


def upgrade() -> None:
    op.create_index(
        "jobs_by_queue",
        "jobs",
        [HOST, "score_class", "due_at"],
        postgresql_where=sa.text("wake_at IS NULL AND NOT settling AND held_by IS NULL"),
    )

"""Claims by host: indexes of the queued and the leased jobs, and each host's recent load."""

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
    op.create_index(
        "jobs_leased", "jobs", [HOST], postgresql_where=sa.text("lease_token IS NOT NULL")
    )
    op.create_table(
        "hosts",
        sa.Column("host", sa.Text(collation="C"), primary_key=True),
        sa.Column("drained_at", sa.DateTime(timezone=True)),
        sa.Column("slowed_until", sa.DateTime(timezone=True)),
    )

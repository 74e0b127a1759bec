"""Upkeep's cursors, its count of redeliveries, and the indexes that its chores walk."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "outbox", sa.Column("redeliveries", sa.Integer, nullable=False, server_default="0")
    )
    for name, table, column, condition in (
        ("jobs_granted", "jobs", "granted_at", "granted_at IS NOT NULL"),
        ("outbox_parked", "outbox", "parked_at", "parked_at IS NOT NULL"),
        ("outbox_with_bodies", "outbox", "id", "body_ids <> '{}'"),
    ):
        op.create_index(name, table, [column], postgresql_where=sa.text(condition))
    op.create_table(
        "upkeep_cursors",
        sa.Column("chore", sa.Text, primary_key=True),
        sa.Column("after", sa.Text, nullable=False),
    )

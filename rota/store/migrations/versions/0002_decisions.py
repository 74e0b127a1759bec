"""Suppression, lease tokens, score classes, visits, entities, quotas, pauses and parking."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0002"
down_revision = "0001"

URL = sa.Text(collation="C")
INSTANT = sa.DateTime(timezone=True)
SCORE_CLASS = """
    8 * round(4 * ln(extract(epoch FROM coalesce(demand_period, cadence))::float8) / ln(2))::int
    + CASE WHEN changed_at IS NOT NULL THEN 4 WHEN urgent_at IS NOT NULL THEN 2 ELSE 0 END
    + listed::int
"""


def upgrade() -> None:
    _add_columns()
    _add_indexes()
    _add_tables()
    # Claims and the relay read the heads of these tables, where dead rows gather.
    for table in ("jobs", "outbox"):
        op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.02)")


def _add_columns() -> None:
    op.add_column("targets", sa.Column("rung", sa.Interval))
    op.add_column("targets", sa.Column("suppressed_reason", sa.Text))
    op.add_column("targets", sa.Column("suppressed_at", INSTANT))
    op.add_column("targets", sa.Column("suppressed_canonical", sa.Text))
    op.add_column("targets", sa.Column("expectations", JSONB, nullable=False, server_default="{}"))
    op.add_column("jobs", sa.Column("device", sa.Text))
    op.add_column("jobs", sa.Column("lease_token", sa.Uuid))
    op.add_column("jobs", sa.Column("attempt", sa.Integer, nullable=False, server_default="1"))
    op.add_column("jobs", sa.Column("demand_period", sa.Interval))
    op.add_column(
        "jobs",
        sa.Column(
            "score_class", sa.Integer, sa.Computed(SCORE_CLASS, persisted=True), nullable=False
        ),
    )
    op.add_column("pages", sa.Column("meta_headers", JSONB, nullable=False, server_default="{}"))
    op.add_column("pages", sa.Column("fingerprint", sa.Text))
    op.add_column("outbox", sa.Column("render_interval", sa.Interval))
    op.add_column("outbox", sa.Column("parked_at", INSTANT))
    op.add_column("outbox", sa.Column("parked_because", sa.Text))


def _add_indexes() -> None:
    op.drop_index("jobs_with_the_fleet")
    for name, table, columns, condition in (
        ("targets_unlisted", "targets", ["state"], "sitemap_url IS NULL"),
        (
            "jobs_with_the_fleet",
            "jobs",
            ["score_class", "due_at", "id"],
            "claimable_at IS NOT NULL",
        ),
        ("jobs_waiting", "jobs", ["wake_at"], "wake_at IS NOT NULL"),
        ("outbox_results", "outbox", ["id"], "kind = 'result' AND parked_at IS NULL"),
        ("outbox_delivered", "outbox", ["delivered_at"], "deliver_at IS NULL"),
    ):
        op.create_index(name, table, columns, postgresql_where=sa.text(condition))


def _add_tables() -> None:
    op.create_table(
        "visits",
        sa.Column("url", URL, primary_key=True),
        sa.Column("slices", ARRAY(INSTANT), nullable=False),
    )
    op.create_table(
        "milestones",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("at", INSTANT, nullable=False),
    )
    op.create_table(
        "entities",
        sa.Column("prefix", URL, primary_key=True),
        sa.Column("canonical", URL, nullable=False),
        sa.Column("observed_at", INSTANT, nullable=False),
        sa.Column("adopted_at", INSTANT),
    )
    op.create_table(
        "quotas",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("window_start", INSTANT, nullable=False),
        sa.Column("used", sa.Integer, nullable=False),
    )
    op.create_table(
        "pauses",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("set_at", INSTANT, nullable=False),
        sa.Column("set_by", sa.Text, nullable=False),
    )

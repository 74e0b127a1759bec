"""Targets, jobs, pages and the outbox."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0001"
down_revision = None

URL = sa.Text(collation="C")
WORD = sa.String(32)
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "targets",
        sa.Column("url", URL, primary_key=True),
        sa.Column("state", WORD, nullable=False),
        sa.Column("sitemap_url", URL),
        sa.Column("render_interval", sa.Interval),
        sa.Column("strikes", sa.Integer, nullable=False),
        sa.Column("strike_kind", WORD),
    )
    op.create_table(
        "jobs",
        sa.Column("id", URL, primary_key=True),
        sa.Column("url", URL, nullable=False),
        sa.Column("due_at", INSTANT, nullable=False),
        sa.Column("cadence", sa.Interval, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("listed", sa.Boolean, nullable=False),
        sa.Column("wait", WORD),
        sa.Column("wake_at", INSTANT),
        sa.Column("claimable_at", INSTANT),
        sa.Column("settling", sa.Boolean, nullable=False),
        sa.Column("granted_at", INSTANT),
        sa.Column("lease_expires_at", INSTANT),
        sa.Column("worker_id", sa.Text),
        sa.Column("misses", sa.Integer, nullable=False),
        sa.Column("last_result_digest", sa.LargeBinary),
        sa.Column("last_result_at", INSTANT),
        sa.Column("requested_at", INSTANT),
        sa.Column("changed_at", INSTANT),
        sa.Column("urgent_at", INSTANT),
        sa.CheckConstraint(
            "num_nonnulls(wake_at, claimable_at, nullif(settling, false)) = 1 "
            "AND (wait IS NULL) = (wake_at IS NULL)",
            name="jobs_have_one_next_step",
        ),
        sa.Index("jobs_by_url", "url"),
        sa.Index(
            "jobs_with_the_fleet", "due_at", postgresql_where=sa.text("claimable_at IS NOT NULL")
        ),
    )
    op.create_table(
        "changes",
        sa.Column("url", URL, primary_key=True),
        sa.Column("last_change_at", INSTANT, nullable=False),
    )
    op.create_table(
        "bodies",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("encoding", sa.Text, nullable=False),
        sa.Column("decoded_size", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    # Bodies arrive compressed, so PostgreSQL need not try again.
    op.execute("ALTER TABLE bodies ALTER content SET STORAGE EXTERNAL")
    op.create_table(
        "pages",
        sa.Column("url", URL, primary_key=True),
        sa.Column("device", sa.Text, primary_key=True),
        sa.Column("status", sa.SmallInteger, nullable=False),
        sa.Column("headers", JSONB, nullable=False),
        sa.Column("body_id", sa.BigInteger, sa.ForeignKey("bodies.id"), nullable=False),
        sa.Column("is_indexable", sa.Boolean),
        sa.Column("granted_at", INSTANT, nullable=False),
        sa.Column("rendered_at", INSTANT, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False),
        sa.Index("pages_by_body", "body_id", unique=True),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("url", URL, nullable=False),
        sa.Column("kind", WORD, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("accepted_at", INSTANT, nullable=False),
        sa.Column("result", JSONB),
        sa.Column("body_ids", ARRAY(sa.BigInteger), nullable=False),
        sa.Column("priority", sa.SmallInteger, nullable=False),
        sa.Column("due_at", INSTANT, nullable=False),
        sa.Column("deliver_at", INSTANT),
        sa.Column("delivered_at", INSTANT),
        sa.Column("deliveries", sa.Integer, nullable=False, server_default="0"),
        sa.Index("outbox_by_url", "url"),
        sa.Index(
            "outbox_to_deliver",
            "priority",
            "due_at",
            postgresql_where=sa.text("deliver_at IS NOT NULL"),
        ),
    )
    op.create_table(
        "decisions",
        sa.Column("url", URL, primary_key=True),
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("kind", WORD, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("signal_key", sa.Text),
    )

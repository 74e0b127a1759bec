"""Overrides of settings, metrics, and what is counted of crawlers."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0007"
down_revision = "0006"

URL = sa.Text(collation="C")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "crawl_breadth",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("bot", sa.Text(), nullable=False),
        sa.Column("registers", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("day", "bot"),
    )
    op.create_table(
        "metric_minutes",
        sa.Column("name", URL, nullable=False),
        sa.Column("minute", INSTANT, nullable=False),
        sa.Column("labels", URL, nullable=False),
        sa.Column("bucket", sa.SmallInteger(), nullable=False),
        sa.Column("value", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name", "minute", "labels", "bucket"),
    )
    op.create_table(
        "metric_totals",
        sa.Column("name", URL, nullable=False),
        sa.Column("labels", URL, nullable=False),
        sa.Column("bucket", sa.SmallInteger(), nullable=False),
        sa.Column("value", sa.Float(), nullable=False),
        sa.PrimaryKeyConstraint("name", "labels", "bucket"),
    )
    op.create_table(
        "overrides",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("file_hash", sa.Text()),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "unrouted",
        sa.Column("route_class", sa.Text(), nullable=False),
        sa.Column("segment", sa.Text(), nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.Column("redirects", sa.BigInteger(), nullable=False),
        sa.Column("samples", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("seen_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("route_class", "segment"),
    )

"""Invalidations, the negative cache, handbacks, and the notifications that evict cached pages."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0004"
down_revision = "0003"

URL = sa.Text(collation="C")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "invalidations",
        sa.Column("scope", sa.Text, primary_key=True),
        sa.Column("at", INSTANT, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
    )
    op.create_table(
        "negatives",
        sa.Column("url", URL, primary_key=True),
        sa.Column("device", sa.Text, primary_key=True),
        sa.Column("status", sa.SmallInteger, nullable=False),
        sa.Column("headers", JSONB, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("fetched_at", INSTANT, nullable=False),
        sa.Column("confirmed_at", INSTANT, nullable=False),
        sa.Index("negatives_by_age", "confirmed_at"),
    )
    op.create_table(
        "handbacks",
        sa.Column("job_id", URL, primary_key=True),
        sa.Column("rendered_at", INSTANT, nullable=False),
        sa.Column("applied_at", INSTANT, nullable=False),
        sa.Column("status", sa.SmallInteger),
        sa.Column("headers", JSONB, nullable=False),
        sa.Column("meta_headers", JSONB, nullable=False),
        sa.Column("devices", ARRAY(sa.Text), nullable=False),
        sa.Index("handbacks_by_age", "applied_at"),
    )
    op.create_index(
        "jobs_urgent", "jobs", ["urgent_at"], postgresql_where=sa.text("urgent_at IS NOT NULL")
    )
    # Triggers, so that no writer can forget to evict, and none spends a round trip on it.
    for name, payload in (("evict_url", "coalesce(NEW.url, OLD.url)"), ("evict_all", "''")):
        op.execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$ BEGIN PERFORM pg_notify('rota_pages', {payload}); RETURN NULL; END $$"
        )
    for table, events, action in (
        ("pages", "UPDATE OR DELETE", "evict_url"),
        ("changes", "INSERT OR UPDATE", "evict_url"),
        ("invalidations", "INSERT OR UPDATE OR DELETE", "evict_all"),
    ):
        op.execute(
            f"CREATE TRIGGER evicts AFTER {events} ON {table} "
            f"FOR EACH ROW EXECUTE FUNCTION {action}()"
        )

"""Baselines, page records, and all that the change probe keeps between passes."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0006"
down_revision = "0005"

URL = sa.Text(collation="C")
INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "probe_cohorts",
        sa.Column("url", URL, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("url"),
    )
    op.create_table(
        "probe_guards",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("witnessed", sa.BigInteger(), nullable=False),
        sa.Column("disagreed", sa.BigInteger(), nullable=False),
        sa.Column("is_disarmed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "notes",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("data", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "probe_pace",
        sa.Column("id", sa.SmallInteger(), autoincrement=False, nullable=False),
        sa.Column("holder", sa.Uuid()),
        sa.Column("free_at", INSTANT, nullable=False),
        sa.Column("backoff", sa.Float(), nullable=False),
        sa.Column("canary_wants_until", INSTANT, nullable=False),
        sa.Column("sweep_wants_until", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "reprobes",
        sa.Column("url", URL, nullable=False),
        sa.Column("record_at", INSTANT, nullable=False),
        sa.Column("queued_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("url"),
    )
    op.create_table(
        "probe_states",
        sa.Column("url", URL, nullable=False),
        sa.Column("signature", sa.Text()),
        sa.Column("rule_fingerprint", sa.Text()),
        sa.Column("written_at", INSTANT),
        sa.Column("is_reprobed", sa.Boolean(), nullable=False),
        sa.Column("covered_at", INSTANT),
        sa.Column("observed_at", INSTANT),
        sa.Column(
            "record",
            postgresql.JSONB(
                none_as_null=True,
            ),
        ),
        sa.Column("record_at", INSTANT),
        sa.Column("verified_at", INSTANT),
        sa.Column("verified_record_at", INSTANT),
        sa.ForeignKeyConstraint(["url"], ["targets.url"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("url"),
    )
    op.execute("INSERT INTO probe_pace VALUES (1, NULL, now(), 1, now(), now())")
    op.execute(
        "CREATE TRIGGER evicts AFTER UPDATE ON probe_states FOR EACH ROW "
        "WHEN (NEW.verified_at IS DISTINCT FROM OLD.verified_at) EXECUTE FUNCTION evict_url()"
    )

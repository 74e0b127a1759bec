"""What adaptive cadence learns of each URL."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0008"
down_revision = "0007"

INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column(
        "jobs",
        sa.Column(
            "learned",
            postgresql.JSONB(
                none_as_null=True,
            ),
        ),
    )
    op.add_column("visits", sa.Column("requests", sa.Float(), server_default="0", nullable=False))
    op.add_column("visits", sa.Column("counted_at", INSTANT))

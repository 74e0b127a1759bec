"""How many targets each sitemap should own, and the status changes that await a render."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("sitemaps", sa.Column("owned_count", sa.Integer))
    op.add_column("probe_states", sa.Column("status_asked_at", sa.DateTime(timezone=True)))

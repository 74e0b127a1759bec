"""Operations, sitemaps, and the unfinished work of walks."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0005"
down_revision = "0004"

URL = sa.Text(collation="C")
INSTANT = sa.DateTime(timezone=True)
WORD = sa.String(32)


def upgrade() -> None:
    op.create_table(
        "hold_backs",
        sa.Column("root_url", URL, nullable=False),
        sa.Column(
            "digest", sa.Text(), sa.Computed("md5(sitemap_url)", persisted=True), nullable=False
        ),
        sa.Column("sitemap_url", URL, nullable=False),
        sa.Column("reason", WORD, nullable=False),
        sa.Column("held", sa.Integer(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("last_walk_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("root_url", "digest"),
    )
    op.create_table(
        "operations",
        sa.Column("kind", WORD, nullable=False),
        sa.Column("key", URL, nullable=False),
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("state", WORD, nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("started_at", INSTANT, nullable=False),
        sa.Column("updated_at", INSTANT, nullable=False),
        sa.Column("finished_at", INSTANT),
        sa.Column("error", sa.Text()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("data", postgresql.JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "key"),
    )
    op.create_table(
        "sitemaps",
        sa.Column("url", URL, nullable=False),
        sa.Column("root_url", URL, nullable=False),
        sa.Column("parent_url", URL),
        sa.Column("kind", WORD),
        sa.Column("validator", postgresql.ARRAY(sa.Text())),
        sa.Column("version", sa.Text()),
        sa.Column("read_at", INSTANT),
        sa.Column("entry_count", sa.Integer(), nullable=False),
        sa.Column("entries", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("routes", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("route_fingerprint", sa.Text()),
        sa.Column("refusals", sa.Integer(), nullable=False),
        sa.Column("first_refused_at", INSTANT),
        sa.Column("refused_version", sa.Text()),
        sa.Column("is_dropped", sa.Boolean(), nullable=False),
        sa.Column("is_deleted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("url"),
    )
    op.create_index("sitemaps_by_parent", "sitemaps", ["parent_url"])
    op.create_index("sitemaps_by_root", "sitemaps", ["root_url"])
    op.create_table(
        "walk_batches",
        sa.Column("walk_id", sa.BigInteger(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("urls", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("route_intervals", postgresql.ARRAY(sa.Interval()), nullable=False),
        sa.Column("sitemap_intervals", postgresql.ARRAY(sa.Interval()), nullable=False),
        sa.Column("lastmods", postgresql.ARRAY(INSTANT), nullable=False),
        sa.PrimaryKeyConstraint("walk_id", "number"),
    )
    op.create_table(
        "walk_documents",
        sa.Column("walk_id", sa.BigInteger(), nullable=False),
        sa.Column("url", URL, nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("parent_url", URL),
        sa.Column("level", sa.SmallInteger(), nullable=False),
        sa.Column("reading", WORD),
        sa.Column("entries_before", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("walk_id", "url"),
    )
    op.create_index(
        "walk_documents_to_read",
        "walk_documents",
        ["walk_id", "position"],
        postgresql_where=sa.text("reading IS NULL"),
    )
    op.create_table(
        "walk_errands",
        sa.Column("walk_id", sa.BigInteger(), nullable=False),
        sa.Column("kind", WORD, nullable=False),
        sa.Column("url", URL, nullable=False),
        sa.Column("owner", URL),
        sa.Column("route", sa.Text()),
        sa.Column("outcome", sa.Text()),
        sa.Column("turn", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("walk_id", "kind", "url"),
    )
    op.create_index("walk_errands_in_turn", "walk_errands", ["walk_id", "kind", "turn", "url"])
    op.add_column("targets", sa.Column("sitemap_interval", sa.Interval()))
    op.add_column("targets", sa.Column("lastmod", INSTANT))
    op.add_column("targets", sa.Column("unlisted_at", INSTANT))
    op.create_index(
        "targets_by_owner",
        "targets",
        ["sitemap_url"],
        postgresql_where=sa.text("sitemap_url IS NOT NULL"),
    )
    # A batch is read once, moments after it is written, so compressing it is time lost.
    for column in ("urls", "route_intervals", "sitemap_intervals", "lastmods"):
        op.execute(f"ALTER TABLE walk_batches ALTER {column} SET STORAGE EXTERNAL")

"""The schema. A test holds it equal to what the migrations build."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Enum,
    ForeignKey,
    Identity,
    Index,
    Integer,
    Interval,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from rota.domain.events import EventKind
from rota.domain.records import Phase, StrikeKind, TargetState

metadata = MetaData()

# Bytewise order is the fastest to compare, equals Python's, and lets a prefix use the index.
Url = Text(collation="C")


def _instant(name: str, *, nullable: bool = True) -> Column[datetime]:
    return Column(name, DateTime(timezone=True), nullable=nullable)


def _word(words: type[StrEnum]) -> Enum:
    """Stored as plain text, so that a new word needs no migration."""
    return Enum(
        words, native_enum=False, length=32, values_callable=lambda _: list(map(str, words))
    )


targets = Table(
    "targets",
    metadata,
    Column("url", Url, primary_key=True),
    Column("state", _word(TargetState), nullable=False),
    Column("sitemap_url", Url),
    Column("render_interval", Interval),
    Column("strikes", Integer, nullable=False),
    Column("strike_kind", _word(StrikeKind)),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Url, primary_key=True),
    Column("url", Url, nullable=False),
    _instant("due_at", nullable=False),
    Column("cadence", Interval, nullable=False),
    Column("reason", Text, nullable=False),
    Column("listed", Boolean, nullable=False),
    Column("wait", _word(Phase)),
    _instant("wake_at"),
    _instant("claimable_at"),
    Column("settling", Boolean, nullable=False),
    _instant("granted_at"),
    _instant("lease_expires_at"),
    Column("worker_id", Text),
    Column("misses", Integer, nullable=False),
    Column("last_result_digest", LargeBinary),
    _instant("last_result_at"),
    _instant("requested_at"),
    _instant("changed_at"),
    _instant("urgent_at"),
    CheckConstraint(
        "num_nonnulls(wake_at, claimable_at, nullif(settling, false)) = 1 "
        "AND (wait IS NULL) = (wake_at IS NULL)",
        name="jobs_have_one_next_step",
    ),
    Index("jobs_by_url", "url"),
    Index("jobs_with_the_fleet", "due_at", postgresql_where=text("claimable_at IS NOT NULL")),
)

changes = Table(
    "changes",
    metadata,
    Column("url", Url, primary_key=True),
    _instant("last_change_at", nullable=False),
)

bodies = Table(
    "bodies",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("encoding", Text, nullable=False),
    Column("decoded_size", Integer, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

pages = Table(
    "pages",
    metadata,
    Column("url", Url, primary_key=True),
    Column("device", Text, primary_key=True),
    Column("status", SmallInteger, nullable=False),
    Column("headers", JSONB, nullable=False),
    Column("body_id", BigInteger, ForeignKey("bodies.id"), nullable=False),
    Column("is_indexable", Boolean),
    _instant("granted_at", nullable=False),
    _instant("rendered_at", nullable=False),
    _instant("expires_at", nullable=False),
    Index("pages_by_body", "body_id", unique=True),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("url", Url, nullable=False),
    Column("kind", _word(EventKind), nullable=False),
    Column("summary", Text, nullable=False),
    _instant("accepted_at", nullable=False),
    Column("result", JSONB(none_as_null=True)),
    Column("body_ids", ARRAY(BigInteger), nullable=False),
    Column("priority", SmallInteger, nullable=False),
    _instant("due_at", nullable=False),
    _instant("deliver_at"),
    _instant("delivered_at"),
    Column("deliveries", Integer, nullable=False, server_default="0"),
    Index("outbox_by_url", "url"),
    Index(
        "outbox_to_deliver", "priority", "due_at", postgresql_where=text("deliver_at IS NOT NULL")
    ),
)

decisions = Table(
    "decisions",
    metadata,
    Column("url", Url, primary_key=True),
    Column("id", BigInteger, Identity(), primary_key=True),
    _instant("at", nullable=False),
    Column("kind", _word(EventKind), nullable=False),
    Column("summary", Text, nullable=False),
    Column("signal_key", Text),
)

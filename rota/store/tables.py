"""The schema. A test holds it equal to what the migrations build."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Computed,
    Date,
    DateTime,
    Enum,
    Float,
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
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from rota.domain.events import EventKind
from rota.domain.operations import OperationKind, OperationState
from rota.domain.records import Phase, StrikeKind, TargetState
from rota.domain.sitemaps.documents import Kind
from rota.domain.sitemaps.records import ErrandKind, HoldReason, Reading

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
    Column("rung", Interval),
    Column("suppressed_reason", Text),
    _instant("suppressed_at"),
    Column("suppressed_canonical", Text),
    Column("expectations", JSONB, nullable=False, server_default="{}"),
    Column("sitemap_interval", Interval),
    _instant("lastmod"),
    _instant("unlisted_at"),
    Index("targets_by_owner", "sitemap_url", postgresql_where=text("sitemap_url IS NOT NULL")),
    Index("targets_unlisted", "state", postgresql_where=text("sitemap_url IS NULL")),
)

# Jobs with the same head start and about the same slope rank by due time, so a claim need only
# merge the heads of the classes. Four classes to a doubling of the cycle keep their number small.
_SCORE_CLASS = """
    8 * round(4 * ln(extract(epoch FROM coalesce(demand_period, cadence))::float8) / ln(2))::int
    + CASE WHEN changed_at IS NOT NULL THEN 4 WHEN urgent_at IS NOT NULL THEN 2 ELSE 0 END
    + listed::int
"""

jobs = Table(
    "jobs",
    metadata,
    Column("id", Url, primary_key=True),
    Column("url", Url, nullable=False),
    _instant("due_at", nullable=False),
    Column("cadence", Interval, nullable=False),
    Column("reason", Text, nullable=False),
    Column("listed", Boolean, nullable=False),
    Column("device", Text),
    Column("wait", _word(Phase)),
    _instant("wake_at"),
    _instant("claimable_at"),
    Column("settling", Boolean, nullable=False),
    _instant("granted_at"),
    _instant("lease_expires_at"),
    Column("worker_id", Text),
    Column("lease_token", Uuid),
    Column("attempt", Integer, nullable=False, server_default="1"),
    Column("misses", Integer, nullable=False),
    Column("last_result_digest", LargeBinary),
    _instant("last_result_at"),
    _instant("requested_at"),
    _instant("changed_at"),
    Column("demand_period", Interval),
    _instant("urgent_at"),
    Column("learned", JSONB(none_as_null=True)),
    Column("score_class", Integer, Computed(_SCORE_CLASS, persisted=True), nullable=False),
    CheckConstraint(
        "num_nonnulls(wake_at, claimable_at, nullif(settling, false)) = 1 "
        "AND (wait IS NULL) = (wake_at IS NULL)",
        name="jobs_have_one_next_step",
    ),
    Index("jobs_by_url", "url"),
    Index(
        "jobs_with_the_fleet",
        "score_class",
        "due_at",
        "id",
        postgresql_where=text("claimable_at IS NOT NULL"),
    ),
    Index("jobs_urgent", "urgent_at", postgresql_where=text("urgent_at IS NOT NULL")),
    Index("jobs_waiting", "wake_at", postgresql_where=text("wake_at IS NOT NULL")),
    Index("jobs_granted", "granted_at", postgresql_where=text("granted_at IS NOT NULL")),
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
    Column("meta_headers", JSONB, nullable=False, server_default="{}"),
    Column("is_indexable", Boolean),
    Column("fingerprint", Text),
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
    Column("render_interval", Interval),
    _instant("parked_at"),
    Column("parked_because", Text),
    # By upkeep. `deliveries` also counts the relay's tries while Temporal is down.
    Column("redeliveries", Integer, nullable=False, server_default="0"),
    Index("outbox_by_url", "url"),
    Index("outbox_parked", "parked_at", postgresql_where=text("parked_at IS NOT NULL")),
    Index("outbox_with_bodies", "id", postgresql_where=text("body_ids <> '{}'")),
    Index("outbox_results", "id", postgresql_where=text("kind = 'result' AND parked_at IS NULL")),
    Index("outbox_delivered", "delivered_at", postgresql_where=text("deliver_at IS NULL")),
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

visits = Table(
    "visits",
    metadata,
    Column("url", Url, primary_key=True),
    Column("slices", ARRAY(DateTime(timezone=True)), nullable=False),
    Column("requests", Float, nullable=False, server_default="0"),
    _instant("counted_at"),
)

# When something first or last happened, for the whole installation.
milestones = Table(
    "milestones",
    metadata,
    Column("name", Text, primary_key=True),
    _instant("at", nullable=False),
)

entities = Table(
    "entities",
    metadata,
    Column("prefix", Url, primary_key=True),
    Column("canonical", Url, nullable=False),
    _instant("observed_at", nullable=False),
    _instant("adopted_at"),
)

quotas = Table(
    "quotas",
    metadata,
    Column("name", Text, primary_key=True),
    _instant("window_start", nullable=False),
    Column("used", Integer, nullable=False),
)

# Where each of upkeep's chores goes on in its table.
upkeep_cursors = Table(
    "upkeep_cursors",
    metadata,
    Column("chore", Text, primary_key=True),
    Column("after", Text, nullable=False),
)

pauses = Table(
    "pauses",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("paused", Boolean, nullable=False),
    _instant("set_at", nullable=False),
    Column("set_by", Text, nullable=False),
)

# Triggers on this table, on `pages` and on `changes` notify the api's page caches.
invalidations = Table(
    "invalidations",
    metadata,
    Column("scope", Text, primary_key=True),
    _instant("at", nullable=False),
    Column("author", Text, nullable=False),
    Column("reason", Text, nullable=False),
)

negatives = Table(
    "negatives",
    metadata,
    Column("url", Url, primary_key=True),
    Column("device", Text, primary_key=True),
    Column("status", SmallInteger, nullable=False),
    Column("headers", JSONB, nullable=False),
    Column("body", LargeBinary, nullable=False),
    _instant("fetched_at", nullable=False),
    _instant("confirmed_at", nullable=False),
    Index("negatives_by_age", "confirmed_at"),
)

handbacks = Table(
    "handbacks",
    metadata,
    Column("job_id", Url, primary_key=True),
    _instant("rendered_at", nullable=False),
    _instant("applied_at", nullable=False),
    Column("status", SmallInteger),
    Column("headers", JSONB, nullable=False),
    Column("meta_headers", JSONB, nullable=False),
    Column("devices", ARRAY(Text), nullable=False),
    Index("handbacks_by_age", "applied_at"),
)

operations = Table(
    "operations",
    metadata,
    Column("kind", _word(OperationKind), primary_key=True),
    Column("key", Url, primary_key=True),
    Column("id", BigInteger, Identity(), nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("state", _word(OperationState), nullable=False),
    Column("author", Text, nullable=False),
    _instant("started_at", nullable=False),
    _instant("updated_at", nullable=False),
    _instant("finished_at"),
    Column("error", Text),
    Column("failures", Integer, nullable=False),
    Column("data", JSONB, nullable=False),
)

sitemaps = Table(
    "sitemaps",
    metadata,
    Column("url", Url, primary_key=True),
    Column("root_url", Url, nullable=False),
    Column("parent_url", Url),
    Column("kind", _word(Kind)),
    Column("validator", ARRAY(Text)),
    Column("version", Text),
    _instant("read_at"),
    Column("entry_count", Integer, nullable=False),
    Column("entries", ARRAY(Text), nullable=False),
    Column("routes", ARRAY(Text), nullable=False),
    Column("route_fingerprint", Text),
    Column("refusals", Integer, nullable=False),
    _instant("first_refused_at"),
    Column("refused_version", Text),
    Column("is_dropped", Boolean, nullable=False),
    Column("is_deleted", Boolean, nullable=False),
    Index("sitemaps_by_root", "root_url"),
    Index("sitemaps_by_parent", "parent_url"),
)

hold_backs = Table(
    "hold_backs",
    metadata,
    Column("root_url", Url, primary_key=True),
    # Two long URLs would not fit in one index entry.
    Column("digest", Text, Computed("md5(sitemap_url)", persisted=True), primary_key=True),
    Column("sitemap_url", Url, nullable=False),
    Column("reason", _word(HoldReason), nullable=False),
    Column("held", Integer, nullable=False),
    _instant("since", nullable=False),
    _instant("last_walk_at", nullable=False),
)

# These three hold a walk's unfinished work, under the id of its operation.
walk_documents = Table(
    "walk_documents",
    metadata,
    Column("walk_id", BigInteger, primary_key=True),
    Column("url", Url, primary_key=True),
    Column("position", BigInteger, Identity(), nullable=False),
    Column("parent_url", Url),
    Column("level", SmallInteger, nullable=False),
    Column("reading", _word(Reading)),
    Column("entries_before", BigInteger, nullable=False, server_default="0"),
    Index(
        "walk_documents_to_read", "walk_id", "position", postgresql_where=text("reading IS NULL")
    ),
)

walk_batches = Table(
    "walk_batches",
    metadata,
    Column("walk_id", BigInteger, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("urls", ARRAY(Text), nullable=False),
    Column("route_intervals", ARRAY(Interval), nullable=False),
    Column("sitemap_intervals", ARRAY(Interval), nullable=False),
    Column("lastmods", ARRAY(DateTime(timezone=True)), nullable=False),
)

walk_errands = Table(
    "walk_errands",
    metadata,
    Column("walk_id", BigInteger, primary_key=True),
    Column("kind", _word(ErrandKind), primary_key=True),
    Column("url", Url, primary_key=True),
    Column("owner", Url),
    Column("route", Text),
    Column("outcome", Text),
    Column("turn", BigInteger, nullable=False, server_default="0"),
    Index("walk_errands_in_turn", "walk_id", "kind", "turn", "url"),
)

# A trigger evicts a URL's cached pages when it is verified.
probe_states = Table(
    "probe_states",
    metadata,
    Column("url", Url, ForeignKey("targets.url", ondelete="CASCADE"), primary_key=True),
    Column("signature", Text),
    Column("rule_fingerprint", Text),
    _instant("written_at"),
    Column("is_reprobed", Boolean, nullable=False),
    _instant("covered_at"),
    _instant("observed_at"),
    Column("record", JSONB(none_as_null=True)),
    _instant("record_at"),
    _instant("verified_at"),
    _instant("verified_record_at"),
)

reprobes = Table(
    "reprobes",
    metadata,
    Column("url", Url, primary_key=True),
    _instant("record_at", nullable=False),
    _instant("queued_at", nullable=False),
)

probe_cohorts = Table(
    "probe_cohorts",
    metadata,
    Column("url", Url, primary_key=True),
    Column("key", Text, nullable=False),
)

probe_guards = Table(
    "probe_guards",
    metadata,
    Column("key", Text, primary_key=True),
    Column("witnessed", BigInteger, nullable=False),
    Column("disagreed", BigInteger, nullable=False),
    Column("is_disarmed", Boolean, nullable=False),
)

# Always one row.
probe_pace = Table(
    "probe_pace",
    metadata,
    Column("id", SmallInteger, primary_key=True, autoincrement=False),
    Column("holder", Uuid),
    _instant("free_at", nullable=False),
    Column("backoff", Float, nullable=False),
    _instant("canary_wants_until", nullable=False),
    _instant("sweep_wants_until", nullable=False),
)

notes = Table(
    "notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("data", JSONB, nullable=False),
)

overrides = Table(
    "overrides",
    metadata,
    Column("key", Text, primary_key=True),
    # JSON as text, since JSONB would refuse some of what a setting may hold.
    Column("value", Text, nullable=False),
    Column("file_hash", Text),
    Column("author", Text, nullable=False),
    _instant("at", nullable=False),
)

metric_minutes = Table(
    "metric_minutes",
    metadata,
    Column("name", Url, primary_key=True),
    Column("minute", DateTime(timezone=True), primary_key=True),
    Column("labels", Url, primary_key=True),
    Column("bucket", SmallInteger, primary_key=True),
    Column("value", Float, nullable=False),
)

metric_totals = Table(
    "metric_totals",
    metadata,
    Column("name", Url, primary_key=True),
    Column("labels", Url, primary_key=True),
    Column("bucket", SmallInteger, primary_key=True),
    Column("value", Float, nullable=False),
)

crawl_breadth = Table(
    "crawl_breadth",
    metadata,
    Column("day", Date, primary_key=True),
    Column("bot", Text, primary_key=True),
    Column("registers", LargeBinary, nullable=False),
)

unrouted = Table(
    "unrouted",
    metadata,
    Column("route_class", Text, primary_key=True),
    Column("segment", Text, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("redirects", BigInteger, nullable=False),
    Column("samples", ARRAY(Text), nullable=False),
    _instant("seen_at", nullable=False),
)

"""What the crawler port reads besides pages."""

from sqlalchemy import (
    Column,
    Index,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from rota.store.tables.base import Url, instant, metadata

# Triggers on this table, on `pages` and on `changes` notify the api's page caches.
invalidations = Table(
    "invalidations",
    metadata,
    Column("scope", Text, primary_key=True),
    instant("at", nullable=False),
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
    instant("fetched_at", nullable=False),
    instant("confirmed_at", nullable=False),
    Index("negatives_by_age", "confirmed_at"),
)

handbacks = Table(
    "handbacks",
    metadata,
    Column("job_id", Url, primary_key=True),
    instant("rendered_at", nullable=False),
    instant("applied_at", nullable=False),
    Column("status", SmallInteger),
    Column("headers", JSONB, nullable=False),
    Column("meta_headers", JSONB, nullable=False),
    Column("devices", ARRAY(Text), nullable=False),
    Index("handbacks_by_age", "applied_at"),
)

"""Rollups, and what else is counted of crawlers."""

from sqlalchemy import (
    BigInteger,
    Column,
    Date,
    DateTime,
    Float,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from rota.store.tables.base import Url, instant, metadata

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
    instant("seen_at", nullable=False),
)

"""Incidents, and the bad results that they are made of."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import BigInteger, Boolean, Column, Identity, Index, Integer, Table, Text, text

from rota.domain.incidents.detection import RecentResult
from rota.domain.incidents.records import Cause, Example, IncidentState
from rota.domain.records import Target
from rota.store.tables.base import Document, Url, instant, metadata, word

# A trigger empties the api's page caches when an incident's state or scope changes.
incidents = Table(
    "incidents",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("host", Url, nullable=False),
    Column("route", Text),
    Column("state", word(IncidentState), nullable=False),
    instant("began_at", nullable=False),
    instant("detected_at", nullable=False),
    Column("threshold", Integer, nullable=False),
    Column("causes", Document(Mapping[Cause, int]), nullable=False),
    Column("examples", Document(tuple[Example, ...]), nullable=False),
    Column("restored", Integer, nullable=False),
    instant("undone_at"),
    instant("opened_at"),
    instant("tried_at"),
    instant("ended_at"),
    Column("ending", Text),
    instant("serves_until"),
    Column("health", Integer, nullable=False, server_default="0"),
    Index("incidents_by_host", "host", "ended_at"),
    Index("incidents_active", "host", unique=True, postgresql_where=text("ended_at IS NULL")),
)

regressions = Table(
    "regressions",
    metadata,
    Column("url", Url, primary_key=True),
    Column("host", Url, nullable=False),
    Column("route", Text, nullable=False),
    instant("at", nullable=False),
    instant("expires_at", nullable=False),
    Column("example", Document(Example), nullable=False),
    Column("counts", Boolean, nullable=False),
    Column("target", Document(Target)),
    Column("good_versions", Document(Mapping[str, datetime]), nullable=False),
    Column("incident_id", BigInteger),
    instant("tried_at"),
    Column("is_good_again", Boolean, nullable=False),
    Column("earlier_trials", Document(tuple[bool, ...]), nullable=False, server_default="[]"),
    Index("regressions_to_undo", "host", "at", postgresql_where=text("incident_id IS NULL")),
    Index("regressions_by_incident", "incident_id", "tried_at"),
)

# A row exists only while one of its results is bad, so a healthy site writes none.
result_windows = Table(
    "result_windows",
    metadata,
    Column("host", Url, primary_key=True),
    # Empty for the whole host.
    Column("route", Text, primary_key=True),
    Column("results", Document(tuple[RecentResult, ...]), nullable=False),
    instant("since", nullable=False),
    instant("sampled_at"),
    Column("sample_size", Integer, nullable=False),
)

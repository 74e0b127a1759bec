"""The negative cache's entries. During an incident none is stored or confirmed."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.scopes import Scope
from rota.domain.serving.negative import Negative
from rota.domain.settings import Settings
from rota.store.database import CLOCK, Database
from rota.store.invalidations import latest_invalidation
from rota.store.quotas import take_quota
from rota.store.rows import delete_a_few, from_row, in_scope, to_row, upsert_rows
from rota.store.sightings import incident_over
from rota.store.tables.rotation import changes, targets
from rota.store.tables.serving import negatives


@dataclass(frozen=True, slots=True)
class NegativeRead:
    entry: Negative | None
    is_listed: bool
    invalidated_at: datetime | None
    now: datetime


async def read_negative(
    database: Database, url: str, device: str, scopes: list[str]
) -> NegativeRead:
    """An entry that was fetched before the URL's latest change or reopening is wrong."""
    owner = select(targets.c.sitemap_url).where(targets.c.url == url).scalar_subquery()
    is_wrong = exists().where(
        changes.c.url == url, changes.c.last_change_at >= negatives.c.fetched_at
    )
    is_reopened = exists().where(
        targets.c.url == url, targets.c.reopened_at >= negatives.c.fetched_at
    )
    query = select(negatives).where(_is(url, device), ~is_wrong, ~is_reopened)
    async with database.autocommit() as connection:
        sitemap_url, now = (await connection.execute(select(owner, CLOCK))).one()
        row = (await connection.execute(query)).first()
        invalidated_at = await latest_invalidation(connection, scopes) if row else None
    entry = from_row(Negative, row) if row else None
    return NegativeRead(entry, sitemap_url is not None, invalidated_at, now)


async def store_negative(database: Database, entry: Negative, settings: Settings) -> None:
    """Crawlers can invent URLs without end, so entries are added no faster than targets are."""
    serve = settings.serve
    async with database.transaction() as connection:
        query = select(incident_over(entry.url, settings), CLOCK)
        has_incident, now = (await connection.execute(query)).one()
        if not has_incident and await take_quota(
            connection, "negative", serve.discovery_per_minute, timedelta(minutes=1)
        ):
            await upsert_rows(connection, negatives, [to_row(entry)])
            oldest = now - serve.negative_life
            await delete_a_few(connection, negatives, negatives.c.confirmed_at < oldest)


async def confirm_negative(database: Database, url: str, device: str, settings: Settings) -> None:
    confirming = update(negatives).where(_is(url, device), ~incident_over(url, settings))
    async with database.autocommit() as connection:
        await connection.execute(confirming.values(confirmed_at=CLOCK))


async def delete_negative(database: Database, url: str, device: str) -> None:
    async with database.autocommit() as connection:
        await connection.execute(delete(negatives).where(_is(url, device)))


async def delete_negatives_since(connection: AsyncConnection, host: str, since: datetime) -> int:
    """Delete a host's entries that were fetched at `since` or later, and return how many."""
    on_host = in_scope(negatives.c.url, Scope(host))
    deletion = delete(negatives).where(on_host, negatives.c.fetched_at >= since)
    return (await connection.execute(deletion)).rowcount


def _is(url: str, device: str) -> ColumnElement[Any]:
    return (negatives.c.url == url) & (negatives.c.device == device)

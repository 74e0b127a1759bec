"""Holds a list's URLs until it is known to be whole, then compares them with what it owns.

Only the URLs that need a write are kept, in batches. So an unchanged list costs no row.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import delete, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.sitemaps.entries import Listing
from rota.store.database import copy_rows
from rota.store.tables.sitemaps import walk_batches

ROWS_PER_COPY = 10_000
URLS_PER_BATCH = 2000

_CREATE = text("""
    CREATE TEMPORARY TABLE copied (
        url text COLLATE "C", route_interval interval, sitemap_interval interval,
        lastmod timestamptz, filtered text, place bigint GENERATED ALWAYS AS IDENTITY (CACHE 1000)
    ) ON COMMIT DROP
""")
_COMPARE = text(f"""
    WITH listed AS (
        SELECT DISTINCT ON (url) * FROM copied ORDER BY url, place
    ), compared AS (
        SELECT listed.*, owned.url AS owned_url,
            listed.filtered IS NULL AND listed.url IS NOT NULL AND (
                :stages_all OR owned.url IS NULL
                OR owned.sitemap_interval IS DISTINCT FROM listed.sitemap_interval
                OR owned.lastmod IS DISTINCT FROM coalesce(listed.lastmod, owned.lastmod)
            ) AS needs_work
        FROM listed FULL JOIN (SELECT * FROM targets WHERE sitemap_url = :owner) AS owned
            ON owned.url = listed.url
    ), candidates AS (
        INSERT INTO walk_errands (walk_id, kind, url, owner)
        SELECT :walk_id, 'departure', owned_url, :owner FROM compared WHERE url IS NULL
        ON CONFLICT DO NOTHING
    ), batches AS (
        INSERT INTO walk_batches
        SELECT :walk_id, number, array_agg(url ORDER BY place),
            array_agg(route_interval ORDER BY place), array_agg(sitemap_interval ORDER BY place),
            array_agg(lastmod ORDER BY place)
        FROM (
            SELECT *, (row_number() OVER (ORDER BY place) - 1) / {URLS_PER_BATCH} AS number
            FROM compared WHERE needs_work
        ) AS numbered
        GROUP BY number
    )
    SELECT count(*) FILTER (WHERE url IS NOT NULL AND filtered IS NULL AND NOT needs_work),
        count(owned_url) FILTER (WHERE filtered IS NOT NULL),
        count(*) FILTER (WHERE filtered = 'foreign'),
        count(*) FILTER (WHERE filtered = 'passthrough'),
        count(*) FILTER (WHERE filtered = 'unclassified')
    FROM compared
""")
_COUNT_MISSING = text("""
    SELECT count(*) FROM targets
    WHERE sitemap_url = :owner AND NOT EXISTS (SELECT FROM copied WHERE copied.url = targets.url)
""")


@dataclass(frozen=True, slots=True)
class Comparison:
    unchanged: int
    off_route: int
    foreign: int
    passthrough: int
    unclassified: int


async def copy_listings(connection: AsyncConnection, listings: Iterator[Listing]) -> None:
    """Into a table that lasts as long as the transaction. Raises what `listings` raises."""
    await connection.execute(_CREATE)
    while rows := await asyncio.to_thread(lambda: list(islice(listings, ROWS_PER_COPY))):
        await copy_rows(connection, "copied", Listing._fields, rows)
    await connection.execute(text("ANALYZE copied (url)"))
    await connection.execute(text("SET LOCAL work_mem = '32MB'"))


async def count_missing(connection: AsyncConnection, owner: str) -> int:
    """How many of the owner's targets are not among the copied URLs."""
    return int(await connection.scalar(_COUNT_MISSING, {"owner": owner}))


async def stage_differences(
    connection: AsyncConnection, walk_id: int, owner: str, *, stages_all: bool
) -> Comparison:
    """The copied URLs that need work become batches, and the owner's missing ones candidates."""
    asked = {"walk_id": walk_id, "owner": owner, "stages_all": stages_all}
    return Comparison(*(await connection.execute(_COMPARE, asked)).one())


async def take_batch(connection: AsyncConnection, walk_id: int) -> list[Listing]:
    batches = walk_batches.c
    first = select(func.min(batches.number)).where(batches.walk_id == walk_id).scalar_subquery()
    taken = await connection.execute(
        delete(walk_batches)
        .where(batches.walk_id == walk_id, batches.number == first)
        .returning(
            batches.urls, batches.route_intervals, batches.sitemap_intervals, batches.lastmods
        )
    )
    return [listing for columns in taken for listing in map(Listing, *columns)]

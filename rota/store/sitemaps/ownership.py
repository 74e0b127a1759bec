"""Reads and writes the owners of many targets at once."""

from collections.abc import Collection, Sequence

from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.records import Target
from rota.store.rows import from_row, is_any_of, starts_with
from rota.store.tables.rotation import targets

_LOCK = (
    select(targets)
    .where(is_any_of(targets.c.url, "urls"))
    .order_by(targets.c.url)
    .with_for_update()
)
_KEPT_BY_OWNERS = text("""
    SELECT targets.url FROM targets
    JOIN sitemaps ON sitemaps.url = targets.sitemap_url
    LEFT JOIN walk_documents AS met ON (met.walk_id, met.url) = (:walk_id, sitemaps.url)
    WHERE targets.url = ANY(:urls) AND NOT sitemaps.is_deleted AND (
        sitemaps.root_url <> :root_url
        OR met.reading IS NOT NULL AND NOT EXISTS (
            SELECT FROM walk_errands AS errand
            WHERE (errand.walk_id, errand.kind, errand.url) = (:walk_id, 'departure', targets.url)
                AND errand.owner = targets.sitemap_url
            OFFSET 0
        )
    )
""")
_SAVE = text("""
    UPDATE targets SET sitemap_url = :owner, unlisted_at = NULL,
        sitemap_interval = given.sitemap_interval, lastmod = given.lastmod
    FROM unnest(
        CAST(:urls AS text[]), CAST(:intervals AS interval[]), CAST(:lastmods AS timestamptz[])
    ) AS given (url, sitemap_interval, lastmod)
    WHERE targets.url = given.url AND targets.url = ANY(CAST(:urls AS text[]))
""")
_BOOST_JOBS = text("""
    UPDATE jobs SET listed = true
    WHERE id IN (SELECT id FROM jobs WHERE id = ANY(:urls) AND NOT listed ORDER BY id FOR UPDATE)
""")


async def lock_targets(connection: AsyncConnection, urls: Sequence[str]) -> dict[str, Target]:
    # The planner would read a table of 200,000 in full for each batch, at four times the cost.
    await connection.execute(text("SET LOCAL enable_seqscan = off"))
    rows = await connection.execute(_LOCK, {"urls": urls})
    return {row.url: from_row(Target, row) for row in rows}


async def kept_by_owners(
    connection: AsyncConnection, walk_id: int, root_url: str, urls: Collection[str]
) -> set[str]:
    """Those whose owner is under another root, or came earlier in the walk and did not let go."""
    if not urls:
        return set()
    asked = {"walk_id": walk_id, "root_url": root_url, "urls": list(urls)}
    return set(await connection.scalars(_KEPT_BY_OWNERS, asked))


async def save_listed(connection: AsyncConnection, owner: str, locked: Sequence[Target]) -> None:
    if not locked:
        return
    urls = [target.url for target in locked]
    columns = {
        "urls": urls,
        "intervals": [target.sitemap_interval for target in locked],
        "lastmods": [target.lastmod for target in locked],
    }
    await connection.execute(_SAVE, {"owner": owner, **columns})
    await connection.execute(_BOOST_JOBS, {"urls": urls})


async def targets_under(
    connection: AsyncConnection, prefix: str, after: str, limit: int
) -> list[tuple[str, str | None]]:
    """The next URLs with this prefix, and their owners."""
    url = targets.c.url
    query = select(url, targets.c.sitemap_url).where(url > after, starts_with(url, prefix))
    return [(row[0], row[1]) for row in await connection.execute(query.order_by(url).limit(limit))]

"""Reads stored pages and targets a page at a time, for an operator."""

from sqlalchemy import select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.records import Page
from rota.domain.scopes import Scope
from rota.store.rows import from_row, in_scope, starts_with
from rota.store.sitemaps.records import at_or_below
from rota.store.tables.rotation import bodies, pages, targets
from rota.store.tables.sitemaps import sitemaps


async def pages_after(
    connection: AsyncConnection, prefix: str, after: tuple[str, str], limit: int
) -> list[tuple[Page, int]]:
    """Each with its decoded size."""
    size = select(bodies.c.decoded_size).where(bodies.c.id == pages.c.body_id).scalar_subquery()
    query = (
        select(pages, size.label("size"))
        .where(starts_with(pages.c.url, prefix), tuple_(pages.c.url, pages.c.device) > after)
        .order_by(pages.c.url, pages.c.device)
        .limit(limit)
    )
    return [(from_row(Page, row), row.size) for row in await connection.execute(query)]


async def read_body(connection: AsyncConnection, url: str, device: str) -> tuple[bytes, str] | None:
    """With its encoding."""
    query = select(bodies.c.content, bodies.c.encoding).join(pages, pages.c.body_id == bodies.c.id)
    row = (
        await connection.execute(query.where(pages.c.url == url, pages.c.device == device))
    ).first()
    return (row.content, row.encoding) if row else None


async def target_urls_after(
    connection: AsyncConnection, cursor: str, limit: int, sitemap_url: str | None
) -> list[str]:
    """With `sitemap_url`, only those that it or a document below it owns."""
    query = select(targets.c.url).where(targets.c.url > cursor)
    if sitemap_url:
        owners = select(sitemaps.c.url).where(at_or_below(sitemap_url))
        query = query.where(targets.c.sitemap_url.in_(owners))
    return list(await connection.scalars(query.order_by(targets.c.url).limit(limit)))


async def scope_urls_after(
    connection: AsyncConnection, scope: Scope, cursor: str, limit: int
) -> list[str]:
    """The next targets that may be in the scope. Each range is read in the index's order."""
    query = select(targets.c.url).where(targets.c.url > cursor).order_by(targets.c.url).limit(limit)
    for scheme in ("http", "https"):
        in_range = query.where(in_scope(targets.c.url, scope, scheme))
        if urls := list(await connection.scalars(in_range)):
            return urls
    return []

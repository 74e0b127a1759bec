"""Finds the documents that a walk did not read: dropped, unchanged, failed or another root's."""

from collections.abc import Collection

from sqlalchemy import Text, exists, literal, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.operations import Operation
from rota.domain.sitemaps.documents import Kind
from rota.domain.sitemaps.records import Reading, Sitemap, WalkedDocument
from rota.store.rows import from_row
from rota.store.sitemaps.records import IS_LIST, at_or_below, read_sitemaps
from rota.store.tables import sitemaps, walk_documents

_met = walk_documents.c


async def next_dropped(
    connection: AsyncConnection, walk: Operation
) -> tuple[Sitemap, WalkedDocument] | None:
    """A stored child that no index named, and what the walk knows of its parent."""
    named = walk_documents.alias()
    query = (
        select(sitemaps.c.url.label("child"), walk_documents)
        .join(walk_documents, (_met.walk_id == walk.id) & (_met.url == sitemaps.c.parent_url))
        .where(
            sitemaps.c.root_url == walk.key,
            ~sitemaps.c.is_deleted,
            _met.reading.in_([Reading.READ, Reading.NOT_MODIFIED, Reading.DROPPED]),
            ~exists().where(named.c.walk_id == walk.id, named.c.url == sitemaps.c.url),
        )
        .order_by(sitemaps.c.url)
        .limit(1)
    )
    if (row := (await connection.execute(query)).first()) is None:
        return None
    (child,) = await read_sitemaps(connection, sitemaps.c.url == row.child)
    return child, from_row(WalkedDocument, row)


async def index_elsewhere_naming(connection: AsyncConnection, child: Sitemap) -> Sitemap | None:
    names_it = (
        (sitemaps.c.kind == Kind.INDEX)
        & (sitemaps.c.root_url != child.root_url)
        & ~(sitemaps.c.is_deleted | sitemaps.c.is_dropped)
        & sitemaps.c.entries.contains([child.url])
    )
    return next(iter(await read_sitemaps(connection, names_it)), None)


async def lists_to_search(
    connection: AsyncConnection, walk: Operation, routes: Collection[str], fingerprint: str
) -> list[str]:
    """The lists that this walk did not parse, and that may name a URL on one of the routes."""
    unchanged = select(_met.url).where(_met.walk_id == walk.id, _met.reading == "not_modified")
    query = select(sitemaps.c.url).where(
        IS_LIST,
        ~(sitemaps.c.is_deleted | sitemaps.c.is_dropped),
        (sitemaps.c.root_url != walk.key) | sitemaps.c.url.in_(unchanged),
        sitemaps.c.routes.overlap(literal(list(routes), ARRAY(Text)))
        | (sitemaps.c.route_fingerprint != fingerprint),
    )
    return list(await connection.scalars(query))


async def known_routes(connection: AsyncConnection, url: str, fingerprint: str) -> set[str]:
    """Of a list, or of all lists below an index. Empty if any are outdated."""
    query = select(sitemaps.c.routes, sitemaps.c.route_fingerprint).where(at_or_below(url), IS_LIST)
    rows = (await connection.execute(query)).all()
    if any(row.route_fingerprint != fingerprint for row in rows):
        return set()
    return {route for row in rows for route in row.routes}

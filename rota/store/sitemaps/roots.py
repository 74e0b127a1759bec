"""Registers and walks the sitemaps that an operator names."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.errors import ConflictError
from rota.domain.operations import OperationKind
from rota.domain.sitemaps.progress import Walk
from rota.domain.sitemaps.records import Sitemap
from rota.store.database import Database
from rota.store.locks import Lock, take_lock
from rota.store.operations import begin_operation
from rota.store.sitemaps.records import (
    IS_LIST,
    IS_ROOT,
    move_sitemap,
    read_sitemap,
    save_sitemap,
)
from rota.store.sitemaps.removals import roots_with_a_removal
from rota.store.tables.sitemaps import sitemaps

MAX_ROOTS = 1000


@dataclass(frozen=True, slots=True)
class RootTotals:
    url: str
    documents: int
    entries: int
    is_deleted: bool


async def root_urls(connection: AsyncConnection) -> list[str]:
    query = select(sitemaps.c.url).where(IS_ROOT).order_by(sitemaps.c.url)
    return list(await connection.scalars(query))


async def register_and_walk(database: Database, url: str, walk: Walk, author: str) -> bool:
    """Whether a walk began. A document that is stored under another root becomes its own."""
    async with database.transaction() as connection:
        await take_lock(connection, Lock.SITEMAPS)
        stored = await read_sitemap(connection, url)
        if stored and (
            stored.is_deleted or stored.root_url in await roots_with_a_removal(connection)
        ):
            raise ConflictError(
                "a deletion under that root is not finished; wait for it, or remove it again"
            )
        if stored is None or stored.root_url != url:
            if len(await root_urls(connection)) >= MAX_ROOTS:
                raise ConflictError(f"there are {MAX_ROOTS} roots; list them in an index instead")
            if stored:
                await move_sitemap(connection, url, url, None)
            else:
                await save_sitemap(connection, Sitemap(url, url))
        return await begin_operation(connection, OperationKind.WALK, url, walk, author)


async def root_totals(connection: AsyncConnection, after: str, limit: int) -> list[RootTotals]:
    entries = func.sum(sitemaps.c.entry_count).filter(IS_LIST)
    query = (
        select(
            sitemaps.c.root_url,
            func.count(),
            func.coalesce(entries, 0),
            func.bool_and(sitemaps.c.is_deleted),
        )
        .where(sitemaps.c.root_url > after)
        .group_by(sitemaps.c.root_url)
        .order_by(sitemaps.c.root_url)
        .limit(limit)
    )
    return [RootTotals(*row) for row in await connection.execute(query)]


async def walk_all(
    database: Database, walk: Walk, author: str, only: str | None = None
) -> dict[str, bool]:
    """For each root, whether a walk began."""
    async with database.transaction() as connection:
        await take_lock(connection, Lock.SITEMAPS)
        blocked = await roots_with_a_removal(connection)
        return {
            url: url not in blocked
            and await begin_operation(connection, OperationKind.WALK, url, walk, author)
            for url in await root_urls(connection)
            if only in (None, url)
        }

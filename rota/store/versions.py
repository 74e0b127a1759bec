"""The pages that a URL had before. Each function needs the locks of the URLs that it changes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.records import Page
from rota.domain.versions import surplus
from rota.store.rows import delete_rows, from_row, is_any_of, to_row, upsert_rows
from rota.store.tables.incidents import regressions
from rota.store.tables.rotation import versions

_of_urls = is_any_of(versions.c.url, "urls")
_READ = select(versions).where(_of_urls).order_by(versions.c.rendered_at.desc())
_FORGET = (
    delete(versions)
    .where(_of_urls)
    .add_cte(delete(regressions).where(is_any_of(regressions.c.url, "urls")).cte())
    .returning(versions.c.body_id)
)


async def read_versions(
    connection: AsyncConnection, urls: Sequence[str]
) -> defaultdict[str, list[Page]]:
    """By URL, newest first."""
    found = defaultdict[str, list[Page]](list)
    for row in await connection.execute(_READ, {"urls": urls}):
        found[row.url].append(from_row(Page, row))
    return found


async def add_versions(
    connection: AsyncConnection, url: str, pages: Sequence[Page], pinned: Mapping[str, datetime]
) -> set[int]:
    """Returns the bodies of the versions that had to make room."""
    if not pages:
        return set()
    await upsert_rows(connection, versions, [to_row(page) for page in pages])
    kept = await read_versions(connection, [url])
    return await delete_versions(connection, surplus(kept[url], pinned))


async def delete_versions(connection: AsyncConnection, pages: Sequence[Page]) -> set[int]:
    """Returns their bodies."""
    await delete_rows(connection, versions, [to_row(page) for page in pages])
    return {page.body_id for page in pages}


async def forget_history(connection: AsyncConnection, urls: Sequence[str]) -> set[int]:
    """Nothing may bring back a URL that an operator retired. Returns the versions' bodies."""
    return set(await connection.scalars(_FORGET, {"urls": urls})) if urls else set()

"""The one read that serving makes."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, select

from rota.domain.records import Page
from rota.store.database import CLOCK, Database
from rota.store.rows import from_row
from rota.store.tables import bodies, changes, pages

_READ = (
    select(pages, bodies.c.content, bodies.c.encoding, changes.c.last_change_at, CLOCK.label("now"))
    .select_from(pages.join(bodies).outerjoin(changes, changes.c.url == pages.c.url))
    .where(pages.c.url == bindparam("url"), pages.c.device == bindparam("device"))
)


@dataclass(frozen=True, slots=True)
class PageRead:
    page: Page
    content: bytes
    encoding: str
    last_change_at: datetime | None
    now: datetime


async def read_page(database: Database, url: str, device: str) -> PageRead | None:
    async with database.autocommit() as connection:
        row = (await connection.execute(_READ, {"url": url, "device": device})).first()
    if row is None:
        return None
    return PageRead(from_row(Page, row), row.content, row.encoding, row.last_change_at, row.now)

"""The one read that serving a page makes.

It has a plain asyncpg pool of its own. That reads several times as many pages a second as
SQLAlchemy does, and a flood of crawlers cannot take the fleet's connections.
"""

import asyncio
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import asyncpg

from rota.domain.errors import OutageError
from rota.domain.metrics.catalogue import INVALIDATION_ERRORS
from rota.domain.records import Page
from rota.store.database import Database
from rota.store.incidents import serves_until_sql

_READ = f"""
    SELECT status, headers, meta_headers, body_id, is_indexable, fingerprint,
        granted_at, rendered_at, expires_at, version_at, modified_at, restored_at,
        content, encoding, decoded_size,
        (SELECT last_change_at FROM changes WHERE url = $1),
        (SELECT max(at) FROM invalidations WHERE scope = $3 OR scope = $4) AS invalidated_at,
        clock_timestamp(),
        ({serves_until_sql("split_part($1, '/', 3)", "substr($4, 7)", "rendered_at")})
    FROM pages JOIN bodies ON bodies.id = body_id WHERE url = $1 AND device = $2
"""
_READ_VERIFICATION = "SELECT verified_at, verified_record_at FROM probe_states WHERE url = $1"


@dataclass(slots=True)
class PageRead:
    page: Page
    content: bytes
    encoding: str
    decoded_size: int
    last_change_at: datetime | None
    invalidated_at: datetime | None
    now: datetime
    serves_until: datetime | None = None
    verification: tuple[datetime | None, datetime | None] = (None, None)


class PageReader:
    def __init__(self, database: Database, pool_size: int) -> None:
        self._database = database
        self._room = asyncio.Semaphore(pool_size)
        self._idle: list[asyncpg.Connection[asyncpg.Record]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._idle:
            connection.terminate()

    async def read(self, url: str, device: str, scopes: list[str]) -> PageRead | None:
        """`scopes` are `all` and `route:<name>`."""
        async with self._room:
            while self._idle and self._idle[-1].is_closed():
                self._idle.pop()
            connection = self._idle.pop() if self._idle else await self._database.connect()
            try:
                row = await connection.fetchrow(_READ, url, device, *scopes)
                verified = None
                if row and row["invalidated_at"]:
                    verified = await connection.fetchrow(_READ_VERIFICATION, url)
            except BaseException as error:
                # Also after a timeout: a connection that hangs must not serve the next crawler.
                connection.terminate()
                if isinstance(error, Exception):
                    self._database.meter.count(INVALIDATION_ERRORS, "view_read")
                    raise OutageError(f"cannot read a page: {error}") from error
                raise
            self._idle.append(connection)
        if row is None:
            return None
        status, headers, meta_headers, *rest = row
        page = Page(url, device, status, _decoded(headers), _decoded(meta_headers), *rest[:9])
        read = PageRead(page, *rest[9:])
        if verified:
            read.verification = (verified[0], verified[1])
        return read


def _decoded(headers: str) -> dict[str, str]:
    return {} if headers == "{}" else dict(json.loads(headers))

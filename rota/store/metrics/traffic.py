"""Crawl breadth and unrouted paths: what is counted of crawlers besides the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, date, timedelta

from sqlalchemy import delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.metrics.breadth import merged
from rota.domain.metrics.unrouted import Bucket, UnroutedTally
from rota.store.database import read_clock
from rota.store.locks import Lock, take_lock
from rota.store.rows import from_row, upsert_rows
from rota.store.tables.metrics import crawl_breadth, unrouted

BREADTH_KEPT_FOR = timedelta(days=90)
UNROUTED_KEPT_FOR = timedelta(days=7)


async def today(connection: AsyncConnection) -> date:
    return (await read_clock(connection)).astimezone(UTC).date()


async def add_breadth(connection: AsyncConnection, sketches: Mapping[str, bytes]) -> None:
    if not sketches:
        return
    await take_lock(connection, Lock.TRAFFIC)
    day, breadth = await today(connection), crawl_breadth.c
    query = select(breadth.bot, breadth.registers).where(
        breadth.day == day, breadth.bot.in_(sketches)
    )
    stored = {row.bot: row.registers for row in await connection.execute(query)}
    rows = [
        {"day": day, "bot": bot, "registers": both}
        for bot, registers in sketches.items()
        if (both := merged(registers, stored.get(bot, registers))) != stored.get(bot)
    ]
    await upsert_rows(connection, crawl_breadth, rows)


async def read_breadth(connection: AsyncConnection, days: int) -> list[tuple[date, str, bytes]]:
    is_recent = crawl_breadth.c.day > await today(connection) - timedelta(days=days)
    query = select(crawl_breadth).where(is_recent).order_by(*crawl_breadth.primary_key)
    return [(row.day, row.bot, row.registers) for row in await connection.execute(query)]


async def add_unrouted(connection: AsyncConnection, buckets: Sequence[Bucket]) -> None:
    if not buckets:
        return
    await take_lock(connection, Lock.TRAFFIC)
    tally, stored = UnroutedTally(), await read_unrouted(connection)
    tally.absorb([*stored, *buckets])
    now = await read_clock(connection)
    rows = [{**asdict(one), "seen_at": now} for one in tally.drain() if one not in stored]
    await upsert_rows(connection, unrouted, rows)


async def read_unrouted(connection: AsyncConnection) -> list[Bucket]:
    """The busiest first."""
    query = select(unrouted).order_by((unrouted.c.requests + unrouted.c.redirects).desc())
    return [from_row(Bucket, row) for row in await connection.execute(query)]


async def delete_old_traffic(connection: AsyncConnection) -> None:
    now = await read_clock(connection)
    await take_lock(connection, Lock.TRAFFIC)
    await connection.execute(delete(unrouted).where(unrouted.c.seen_at < now - UNROUTED_KEPT_FOR))
    first_day = (now - BREADTH_KEPT_FOR).date()
    await connection.execute(delete(crawl_breadth).where(crawl_breadth.c.day < first_day))

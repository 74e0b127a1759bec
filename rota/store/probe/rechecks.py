"""The URLs that wait for a re-probe, because a render disagreed with the baseline."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.store.notifications import Channel, notify
from rota.store.rows import from_row, to_row, upsert_rows
from rota.store.tables import probe_rechecks


@dataclass(frozen=True, slots=True)
class Recheck:
    url: str
    record_at: datetime
    queued_at: datetime


async def count_rechecks(connection: AsyncConnection) -> int:
    return await connection.scalar(select(func.count()).select_from(probe_rechecks)) or 0


async def queue_recheck(connection: AsyncConnection, recheck: Recheck) -> None:
    await upsert_rows(connection, probe_rechecks, [to_row(recheck)])
    await notify(connection, Channel.RECHECKS)


async def oldest_rechecks(connection: AsyncConnection, limit: int) -> list[Recheck]:
    query = select(probe_rechecks).order_by(probe_rechecks.c.queued_at).limit(limit)
    return [from_row(Recheck, row) for row in await connection.execute(query)]


async def take_recheck(connection: AsyncConnection, recheck: Recheck) -> bool:
    """False if another worker has."""
    same = (probe_rechecks.c.url == recheck.url) & (probe_rechecks.c.queued_at == recheck.queued_at)
    return bool((await connection.execute(delete(probe_rechecks).where(same))).rowcount)

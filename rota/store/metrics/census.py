"""Counts of the large tables. They are taken now and then, so reading them costs one row."""

import time
from datetime import datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.settings import Settings
from rota.store.database import Database, read_clock
from rota.store.holds import read_holds
from rota.store.locks import Lock, try_lock
from rota.store.milestones import note_success
from rota.store.notes import read_note, write_note
from rota.store.scans import ages, ago, no_pending_event

MIN_AGE = timedelta(seconds=4)
MAX_AGE = timedelta(minutes=15)
# A small site is counted often and a large one rarely, for the same share of the database's time.
AGE_PER_EFFORT = 300
HOURS_AHEAD = 24

_NOTE = "census"
_IS_DUE = "(wake_at IS NULL OR wake_at <= now())"
# A mark outlives its hold until the next claim, and the fleet may be down.
_IS_HELD = "coalesce(held_by = ANY(:holds), false)"
_IS_LOST = f"wake_at < {ago('repair_after')} AND {no_pending_event('jobs.url')}"
_JOBLESS = "SELECT count(*) FROM targets WHERE NOT EXISTS (SELECT FROM jobs WHERE id = targets.url)"
_COUNT = text(f"""
    SELECT * FROM (
        SELECT count(*) AS targets, count(sitemap_url) AS listed,
            count(*) FILTER (WHERE state = 'suppressed') AS suppressed
        FROM targets
    ) AS targets, (
        SELECT count(*) FILTER (WHERE {_IS_DUE} AND NOT {_IS_HELD}) AS due,
            count(*) FILTER (WHERE {_IS_DUE} AND {_IS_HELD}) AS held,
            count(changed_at) AS changed,
            count(*) FILTER (WHERE wait IN ('fast_lane', 'backoff')) AS failing,
            count(*) FILTER (WHERE {_IS_LOST}) + ({_JOBLESS}) AS unschedulable
        FROM jobs
    ) AS jobs, (
        SELECT count(*) AS pages FROM pages
    ) AS pages, (
        SELECT count(*) AS outbox_depth FROM outbox WHERE parked_at IS NULL
    ) AS outbox
""")
_COUNT_AHEAD = text(f"""
    SELECT floor(extract(epoch FROM wake_at - now()) / 3600)::int, count(*) FROM jobs
    WHERE wake_at > now() AND wake_at < now() + interval '{HOURS_AHEAD} hours' GROUP BY 1
""")


class Census(BaseModel):
    """It is stored, so only add defaulted fields."""

    taken_at: datetime
    took_s: float
    targets: int
    listed: int
    suppressed: int
    pages: int
    due: int
    changed: int
    failing: int
    unschedulable: int
    outbox_depth: int
    due_by_hour: list[int]
    held: int = 0
    """They are not in `due`, since no renderer could take them."""

    def is_old(self, now: datetime) -> bool:
        earned = timedelta(seconds=self.took_s * AGE_PER_EFFORT)
        return now - self.taken_at >= min(MAX_AGE, max(MIN_AGE, earned))


async def read_census(connection: AsyncConnection) -> Census | None:
    note = await read_note(connection, _NOTE)
    return Census.model_validate(note) if note else None


async def take_census(database: Database, settings: Settings, *, is_forced: bool = False) -> bool:
    """False if it is still good, or another process is taking it."""
    values = {**ages(settings), "holds": list((await read_holds(database)).names)}
    async with database.transaction() as connection:
        if not await try_lock(connection, Lock.CENSUS):
            return False
        last, now = await read_census(connection), await read_clock(connection)
        if last and not (is_forced or last.is_old(now)):
            return False
        began = time.monotonic()
        counts = (await connection.execute(_COUNT, values)).one()._asdict()
        ahead = {row[0]: row[1] for row in await connection.execute(_COUNT_AHEAD)}
        by_hour = [ahead.get(hour, 0) for hour in range(HOURS_AHEAD)]
        census = Census(
            taken_at=now, took_s=time.monotonic() - began, due_by_hour=by_hour, **counts
        )
        await write_note(connection, _NOTE, census.model_dump(mode="json"))
        await note_success(connection, "backlog")
    return True

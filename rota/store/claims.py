"""Leases the best claimable jobs to a renderer, in one transaction."""

from sqlalchemy import Integer, bindparam, func, select

from rota.domain.records import Job
from rota.domain.rotation.leases import grant
from rota.domain.settings.rotation import RotationSettings
from rota.store.database import Database, read_clock
from rota.store.locks import Lock, take_lock
from rota.store.rows import from_row, to_row, upsert_rows
from rota.store.tables import jobs

_is_claimable = jobs.c.claimable_at <= func.statement_timestamp()
_best = (
    select(jobs.c.id)
    .where(_is_claimable)
    .order_by(jobs.c.due_at)
    .limit(bindparam("limit", type_=Integer))
)
# PostgreSQL tests the condition again on a row that it had to wait for.
_LOCK_BEST = (
    select(jobs).where(jobs.c.id.in_(_best), _is_claimable).order_by(jobs.c.id).with_for_update()
)


async def claim_jobs(
    database: Database, worker_id: str, limit: int, rotation: RotationSettings
) -> list[Job]:
    async with database.transaction() as connection:
        # Claims take turns. With SKIP LOCKED instead, rivals lock each other's candidates and
        # come back empty while jobs wait.
        await take_lock(connection, Lock.CLAIM)
        best = [
            from_row(Job, row) for row in await connection.execute(_LOCK_BEST, {"limit": limit})
        ]
        if not best:
            return []
        now = await read_clock(connection)
        granted = [grant(job, worker_id, rotation, now) for job in best]
        await upsert_rows(connection, jobs, [to_row(job) for job in granted])
    return sorted(granted, key=lambda job: (job.due_at, job.id))

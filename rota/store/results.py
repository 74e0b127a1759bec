"""Accepts a posted result: the fence, its bodies and its outbox row commit together."""

from sqlalchemy import bindparam, select

from rota.domain.events import Event, EventKind
from rota.domain.fleet.envelope import PostedResult
from rota.domain.records import Job
from rota.domain.rotation.leases import accept, fence
from rota.domain.settings.rotation import RotationSettings
from rota.store.bodies import stage_bodies
from rota.store.database import CLOCK, Database
from rota.store.outbox import add_events
from rota.store.rows import from_row, to_row, upsert_rows
from rota.store.tables import jobs

_LOCK_JOB = select(jobs, CLOCK.label("now")).where(jobs.c.id == bindparam("id")).with_for_update()


async def accept_result(
    database: Database, posted: PostedResult, worker_id: str, rotation: RotationSettings
) -> str | None:
    """Returns why the result was dropped, or None once it is committed."""
    async with database.transaction() as connection:
        row = (await connection.execute(_LOCK_JOB, {"id": posted.job_id})).first()
        if row is None:
            return "there is no such job"
        job = from_row(Job, row)
        if refusal := fence(job, posted, worker_id, rotation, row.now):
            return refusal
        job, result = accept(job, posted, await stage_bodies(connection, posted.bodies), row.now)
        await upsert_rows(connection, jobs, [to_row(job)])
        event = Event(job.url, EventKind.RESULT, result.summary, row.now, result)
        await add_events(connection, [event])
    return None

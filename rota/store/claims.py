"""Leases the best claimable jobs to a renderer, in one transaction."""

from uuid import uuid4

from sqlalchemy import Integer, bindparam, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.pausing import pause_of
from rota.domain.records import Job
from rota.domain.rotation.leases import grant
from rota.domain.rotation.score import best_first
from rota.domain.settings.rotation import RotationSettings
from rota.store.database import CLOCK, Database
from rota.store.jobs import save_jobs
from rota.store.locks import Lock
from rota.store.pauses import PAUSE_SCOPES
from rota.store.rows import from_row, is_any_of
from rota.store.tables.rotation import jobs, outbox

_unapplied = (
    select(outbox.c.id)
    .where(text("kind = 'result' AND parked_at IS NULL"))  # Spelled as in its partial index.
    .limit(bindparam("max_unapplied", type_=Integer))
    .subquery()
)
_TAKE_TURN = select(
    func.pg_advisory_xact_lock(int(Lock.CLAIM), 0),
    PAUSE_SCOPES,
    select(func.count()).select_from(_unapplied).scalar_subquery(),
)

# Hops along the index from one score class to the next, and takes the longest due of each. So the
# cost follows the number of classes, not of jobs.
_HEADS = text("""
    WITH RECURSIVE classes(score_class) AS (
        SELECT min(score_class) FROM jobs WHERE claimable_at IS NOT NULL
        UNION ALL
        SELECT (
            SELECT min(score_class) FROM jobs
            WHERE claimable_at IS NOT NULL AND score_class > classes.score_class
        )
        FROM classes WHERE score_class IS NOT NULL
    )
    SELECT head.*, statement_timestamp() AS now FROM classes, LATERAL (
        SELECT id, due_at, cadence, listed, changed_at, demand_period, urgent_at FROM jobs
        WHERE score_class = classes.score_class AND claimable_at <= statement_timestamp()
        ORDER BY due_at, id LIMIT :limit
    ) AS head
""")
# PostgreSQL tests the condition, and reads the clock, again on a row that it had to wait for.
_LOCK_CLAIMABLE = (
    select(jobs, CLOCK.label("now"))
    .where(is_any_of(jobs.c.id, "ids"), jobs.c.claimable_at <= func.clock_timestamp())
    .order_by(jobs.c.id)
    .with_for_update()
)


async def claim_jobs(
    database: Database, worker_id: str, limit: int, hostname: str, rotation: RotationSettings
) -> list[Job]:
    """Best first. None while `hostname` is paused, and fewer while results pile up unapplied."""
    async with database.transaction() as connection:
        # Claims take turns. With SKIP LOCKED instead, rivals lock each other's candidates and
        # come back empty while jobs wait.
        room = rotation.max_unapplied_results
        _, scopes, unapplied = (await connection.execute(_TAKE_TURN, {"max_unapplied": room})).one()
        limit = min(limit, room - unapplied)
        if limit <= 0 or pause_of(hostname, scopes or {}).paused:
            return []
        return await _grant_best(connection, worker_id, limit, rotation)


async def _grant_best(
    connection: AsyncConnection, worker_id: str, limit: int, rotation: RotationSettings
) -> list[Job]:
    while heads := (await connection.execute(_HEADS, {"limit": limit})).all():
        ids = [head.id for head in best_first(heads, rotation, heads[0].now)[:limit]]
        # If late results or retirements took them all in between, look again.
        if rows := (await connection.execute(_LOCK_CLAIMABLE, {"ids": ids})).all():
            now = max(row.now for row in rows)
            granted = [grant(from_row(Job, row), worker_id, uuid4(), rotation, now) for row in rows]
            await save_jobs(connection, granted)
            return best_first(granted, rotation, now)
    return []

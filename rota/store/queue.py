"""Whether the fleet has work."""

from sqlalchemy import exc, func, select

from rota.domain.errors import OutageError
from rota.store.database import Database
from rota.store.tables.rotation import jobs

# Each minimum is the first entry of an index. For EXISTS, PostgreSQL may scan the table in the
# hope of an early match, and read all of it just when the queue has run empty.
_first_with_the_fleet = (
    select(func.min(jobs.c.score_class)).where(jobs.c.claimable_at.is_not(None)).scalar_subquery()
)
_first_wake_up = select(func.min(jobs.c.wake_at)).scalar_subquery()
HAS_DUE_JOBS = select(
    _first_with_the_fleet.is_not(None) | (_first_wake_up <= func.statement_timestamp())
)


async def has_due_jobs(database: Database) -> bool | None:
    """True if a job is offered, leased, held or at the end of its wait. None if unreadable."""
    try:
        async with database.autocommit() as connection:
            return bool((await connection.execute(HAS_DUE_JOBS)).scalar_one())
    except (OutageError, exc.DBAPIError):
        return None

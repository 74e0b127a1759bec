"""Files a waiting crawler's ask, and keeps a result's answer where any process can read it."""

from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import Event, EventKind
from rota.domain.records import GONE, UrlState
from rota.domain.rotation.requests import asked_job_id, file_crawler_ask
from rota.domain.serving.render_now import SUMMARY, Handback
from rota.domain.settings import Settings
from rota.store.database import Database
from rota.store.outbox import add_events
from rota.store.quotas import take_quota
from rota.store.rows import delete_a_few, from_row, to_row, upsert_rows
from rota.store.sightings import is_in_incident
from rota.store.states import lock_state, save_states
from rota.store.tables.rotation import jobs
from rota.store.tables.serving import handbacks

# With this many asks unanswered, one more one-off would not be rendered in time anyway.
MAX_OPEN_ASKS = 1000

_OPEN_ASKS = select(func.count()).select_from(
    select(jobs.c.urgent_at).where(jobs.c.urgent_at.is_not(None)).limit(MAX_OPEN_ASKS).subquery()
)


async def commit_waiting_ask(
    database: Database, url: str, device: str, settings: Settings, *, is_forced: bool
) -> datetime | None:
    """The instant of the ask, or None if waiting for its result would be in vain."""
    job_id = asked_job_id(url, device, settings)
    async with database.transaction() as connection:
        if await is_in_incident(connection, url, settings):
            return None  # Its jobs are held.
        before, now = await lock_state(connection, url)
        if _is_known_to_have_no_page(before) and not is_forced:
            return None
        if job_id not in before.jobs and not await _has_room_for_one_off(connection, settings):
            return None
        state = file_crawler_ask(before, SUMMARY, settings, now, device)
        if state != before:
            await save_states(connection, [(before, state)])
            await add_events(connection, [Event(url, EventKind.ASK, SUMMARY, now)])
    job = state.jobs[job_id]
    starts_at = job.wake_at or (None if job.granted_at else job.claimable_at) or now
    return now if starts_at < now + settings.serve.render_now_timeout else None


async def keep_handback(
    connection: AsyncConnection, handback: Handback, lifetime: timedelta
) -> None:
    await upsert_rows(connection, handbacks, [to_row(handback)])
    await delete_a_few(
        connection, handbacks, handbacks.c.applied_at < handback.applied_at - lifetime
    )


async def read_handback(database: Database, job_id: str, since: datetime) -> Handback | None:
    query = select(handbacks).where(handbacks.c.job_id == job_id, handbacks.c.applied_at >= since)
    async with database.autocommit() as connection:
        row = (await connection.execute(query)).first()
    return from_row(Handback, row) if row else None


def _is_known_to_have_no_page(state: UrlState) -> bool:
    """Rendering a noindex page for every crawler would store nothing."""
    return state.target is not None and state.target.suppressed_reason not in (None, GONE)


async def _has_room_for_one_off(connection: AsyncConnection, settings: Settings) -> bool:
    per_minute = settings.serve.discovery_per_minute
    if (await connection.execute(_OPEN_ASKS)).scalar_one() >= MAX_OPEN_ASKS:
        return False
    return await take_quota(connection, "one_off", per_minute, timedelta(minutes=1))

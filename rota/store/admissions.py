"""Puts URLs into rotation in bulk. Their workflows start afterwards, through the outbox."""

from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import Interval, bindparam, select, update
from sqlalchemy.dialects.postgresql import insert

from rota.domain.events import Event, EventKind
from rota.domain.records import Target
from rota.domain.rotation.admission import first_job
from rota.domain.settings import Settings
from rota.store.database import Database, read_clock
from rota.store.outbox import add_events
from rota.store.rows import is_any_of, to_row
from rota.store.tables import jobs, targets

URLS_PER_TRANSACTION = 1000

_INSERT_TARGETS = insert(targets).on_conflict_do_nothing().returning(targets.c.url)
# A one-off job that is already there becomes the target's job.
_INSERT_JOBS = insert(jobs).on_conflict_do_nothing()
_in_url_order = (
    select(targets.c.url)
    .where(is_any_of(targets.c.url, "urls"))
    .order_by(targets.c.url)
    .with_for_update()
)
_SET_INTERVAL = (
    update(targets)
    .where(targets.c.url.in_(_in_url_order))
    .values(render_interval=bindparam("interval", type_=Interval))
)


async def admit(
    database: Database,
    urls: Iterable[str],
    settings: Settings,
    *,
    spread: bool = False,
    render_interval: timedelta | None = None,
) -> int:
    """Admit admissible canonical URLs, and return how many were new.

    An existing target only takes the `render_interval`, if one is given.
    """
    ordered = sorted(set(urls))
    created_count = 0
    for start in range(0, len(ordered), URLS_PER_TRANSACTION):
        batch = {
            url: Target(url, render_interval=render_interval)
            for url in ordered[start : start + URLS_PER_TRANSACTION]
        }
        async with database.transaction() as connection:
            rows = [to_row(target) for target in batch.values()]
            created = sorted((await connection.execute(_INSERT_TARGETS, rows)).scalars())
            if render_interval and (existing := list(batch.keys() - created)):
                await connection.execute(
                    _SET_INTERVAL, {"urls": existing, "interval": render_interval}
                )
            if created:
                now = await read_clock(connection)
                new_jobs = [first_job(batch[url], settings, now, spread=spread) for url in created]
                await connection.execute(_INSERT_JOBS, [to_row(job) for job in new_jobs])
                await add_events(
                    connection,
                    [Event(job.url, EventKind.ADMISSION, job.reason, now) for job in new_jobs],
                    due_at={job.url: job.due_at for job in new_jobs},
                )
        created_count += len(created)
    return created_count

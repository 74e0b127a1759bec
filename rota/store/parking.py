"""Sets aside an event that can never be applied, so that it blocks no other."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import EventKind
from rota.domain.rotation.leases import free_unapplied
from rota.domain.settings.rotation import RotationSettings
from rota.store.database import Database
from rota.store.decisions import LoggedDecision, log_decisions
from rota.store.rows import from_row
from rota.store.states import lock_state, save_states
from rota.store.tables.rotation import outbox

MAX_PARKED_SHOWN = 50

_PARK = (
    update(outbox)
    .where(outbox.c.id == bindparam("event_id"), outbox.c.parked_at.is_(None))
    .values(deliver_at=None, parked_at=bindparam("now"), parked_because=bindparam("cause"))
    .returning(outbox.c.kind)
)
_PENDING_RESULT_JOBS = select(outbox.c.result["job_id"].astext).where(
    outbox.c.url == bindparam("of_url"),
    outbox.c.kind == EventKind.RESULT,
    outbox.c.parked_at.is_(None),
)
_PARKED = (
    select(outbox.c.kind, outbox.c.summary, outbox.c.parked_at, outbox.c.parked_because)
    .where(outbox.c.url == bindparam("of_url"), outbox.c.parked_at.is_not(None))
    .order_by(outbox.c.id.desc())
    .limit(MAX_PARKED_SHOWN)
)


@dataclass(frozen=True, slots=True)
class ParkedEvent:
    kind: EventKind
    summary: str
    parked_at: datetime
    parked_because: str


async def park_event(
    database: Database, url: str, event_id: int, cause: str, rotation: RotationSettings
) -> None:
    """The event's payload is not read, since it may be what is broken."""
    async with database.transaction() as connection:
        before, now = await lock_state(connection, url)
        parked = await connection.execute(_PARK, {"event_id": event_id, "now": now, "cause": cause})
        if (kind := parked.scalar()) is None:
            return
        awaited = set((await connection.execute(_PENDING_RESULT_JOBS, {"of_url": url})).scalars())
        state = before
        for job in before.jobs.values():
            if job.settling and job.id not in awaited:
                state = state.with_job(free_unapplied(job, rotation, now))
        await save_states(connection, [(before, state)])
        await log_decisions(connection, url, [LoggedDecision(now, kind, f"parked: {cause}")])


async def read_parked(connection: AsyncConnection, url: str) -> list[ParkedEvent]:
    return [
        from_row(ParkedEvent, row) for row in await connection.execute(_PARKED, {"of_url": url})
    ]


async def latest_parked(connection: AsyncConnection) -> list[dict[str, Any]]:
    """Of all URLs."""
    columns = (outbox.c.url, outbox.c.kind, outbox.c.parked_at, outbox.c.parked_because)
    query = select(*columns).where(outbox.c.parked_at.is_not(None))
    rows = await connection.execute(
        query.order_by(outbox.c.parked_at.desc()).limit(MAX_PARKED_SHOWN)
    )
    return [row._asdict() for row in rows]


async def dismiss_parked(connection: AsyncConnection) -> int:
    """Upkeep collects their bodies."""
    return (
        await connection.execute(delete(outbox).where(outbox.c.parked_at.is_not(None)))
    ).rowcount

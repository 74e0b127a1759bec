"""Leases the best claimable jobs to a renderer.

A claim first reads the longest due jobs of each score class. Only if it has to skip one of those
does it look host by host, among the jobs that are not marked as held.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from uuid import uuid4

from sqlalchemy import Integer, bindparam, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.errors import OutageError
from rota.domain.holds import Holds
from rota.domain.host_limits import IDLE, HostLoad, grant_cost, room
from rota.domain.metrics.catalogue import CLAIMS_LIMITED
from rota.domain.pausing import pause_of
from rota.domain.records import Job
from rota.domain.rotation.claims import Candidate, choose
from rota.domain.rotation.leases import grant
from rota.domain.rotation.score import best_first
from rota.domain.settings import Settings
from rota.store.database import CLOCK, Database, meter_of
from rota.store.holds import ACTIVE_INCIDENTS, MARKED_NAMES, as_holds, hold_jobs, release_jobs
from rota.store.hosts import CHARGE_HOSTS, HOST_LOADS, as_loads
from rota.store.jobs import save_jobs
from rota.store.locks import Lock
from rota.store.notifications import Channel, notify
from rota.store.pauses import PAUSE_SCOPES
from rota.store.queue import CLASS_HEADS, read_host_heads
from rota.store.rows import from_row
from rota.store.tables.rotation import jobs, outbox

# How often one claim looks, while it finds nothing but has reason to look again.
MAX_LOOKS = 4

_JOB_COLUMNS = ", ".join(jobs.c.keys())
_unapplied = (
    select(outbox.c.id)
    .where(text("kind = 'result' AND parked_at IS NULL"))  # Spelled as in its partial index.
    .limit(bindparam("max_unapplied", type_=Integer))
    .subquery()
)
_TAKE_TURN = select(
    select(func.count()).select_from(_unapplied).scalar_subquery(),
    func.pg_advisory_xact_lock(int(Lock.CLAIM), 0),
    # A bitmap scan never drops dead index entries, and would visit every lease since a vacuum.
    func.set_config("enable_bitmapscan", "off", True),
)
# Not part of `_TAKE_TURN`, which sees the tables as they were before its wait for the lock.
_READ = text(f"""
    SELECT statement_timestamp() AS now, {PAUSE_SCOPES} AS pauses, {ACTIVE_INCIDENTS} AS incidents,
        {MARKED_NAMES} AS marked_names, {HOST_LOADS} AS loads, {CLASS_HEADS} AS heads
""")
# Locks the chosen jobs and counts them against their hosts' rates. PostgreSQL tests the condition,
# and reads the clock, again on a row that it had to wait for.
_LOCK_CLAIMABLE = text(f"""
    WITH granted AS (
        SELECT {_JOB_COLUMNS}, {CLOCK} AS now FROM jobs
        WHERE id = ANY(:ids) AND claimable_at <= clock_timestamp() ORDER BY id FOR UPDATE
    ), {CHARGE_HOSTS}
    SELECT * FROM granted
""").columns(**{column.name: column.type for column in jobs.c})


@dataclass(slots=True)
class _Look:
    """What one transaction of a claim granted, and the marks that it found to be out of date."""

    granted: list[Job] = field(default_factory=list)
    may_find_more: bool = False
    holds: Holds = field(default_factory=Holds)
    to_hold: Sequence[Candidate] = ()
    ended_holds: Sequence[str] = ()


async def claim_jobs(
    database: Database, worker_id: str, limit: int, hostname: str, settings: Settings
) -> list[Job]:
    """Best first. None while `hostname` is paused, and fewer while results pile up unapplied."""
    for _ in range(MAX_LOOKS):
        async with database.transaction() as connection:
            look = await _look(connection, worker_id, limit, hostname, settings)
        if look.granted:
            # The leases are committed, so the renderer must get them. The marks can wait.
            with suppress(OutageError):
                await _update_marks(database, look, settings)
            return look.granted
        has_marked = await _update_marks(database, look, settings)
        if not (has_marked or look.may_find_more):
            return []
    if has_marked:
        # Jobs may wait behind those still to be marked, so call the next claim at once.
        async with database.autocommit() as connection:
            await notify(connection, Channel.OFFERS)
    return []


async def _look(
    connection: AsyncConnection, worker_id: str, limit: int, hostname: str, settings: Settings
) -> _Look:
    # Claims take turns. With SKIP LOCKED instead, rivals lock each other's candidates and come back
    # empty while jobs wait.
    most = settings.rotation.max_unapplied_results
    unapplied, *_ = (await connection.execute(_TAKE_TURN, {"max_unapplied": most})).one()
    if (limit := min(limit, most - unapplied)) <= 0:
        return _Look()
    read = (await connection.execute(_READ, {"limit": limit})).one()
    if pause_of(hostname, read.pauses or {}).paused:
        return _Look()
    holds, loads = as_holds(read.incidents, read.pauses), as_loads(read.loads)
    heads, has_more_hosts = list(map(Candidate._make, read.heads)), False
    choice = choose(heads, limit, holds, loads, settings, read.now)
    if choice.has_skipped:
        more, has_more_hosts = await _read_by_host(
            connection, limit, holds, loads, settings, read.now
        )
        heads = list({job.id: job for job in (*heads, *more)}.values())
        choice = choose(heads, limit, holds, loads, settings, read.now)
    for host_limit in choice.limits_met:
        meter_of(connection).count(CLAIMS_LIMITED, host_limit)
    if choice.limits_met and len(choice.granted) < limit:
        await notify(connection, Channel.LIMITS)
    return _Look(
        await _grant(connection, choice.granted, worker_id, settings),
        # Late results or retirements may have taken all that were chosen.
        may_find_more=bool(choice.granted) or has_more_hosts,
        holds=holds,
        to_hold=choice.to_hold,
        ended_holds=[name for name in read.marked_names if name not in holds.names],
    )


async def _read_by_host(
    connection: AsyncConnection,
    limit: int,
    holds: Holds,
    loads: Mapping[str, HostLoad],
    settings: Settings,
    now: datetime,
) -> tuple[list[Candidate], bool]:
    places = {host: room(load, settings.host_limits, now)[0] for host, load in loads.items()}
    return await read_host_heads(
        connection,
        limit,
        per_host=room(IDLE, settings.host_limits, now)[0],
        apart={host for host in places if places[host] < limit} | holds.hosts,
        # Jobs under a hold are marked even while their host could take none.
        full={host for host in places if not places[host]} - holds.hosts,
    )


async def _grant(
    connection: AsyncConnection, chosen: Sequence[Candidate], worker_id: str, settings: Settings
) -> list[Job]:
    asked = {"ids": [job.id for job in chosen], "grant_cost": grant_cost(settings.host_limits)}
    if not chosen or not (rows := (await connection.execute(_LOCK_CLAIMABLE, asked)).all()):
        return []
    now, rotation = max(row.now for row in rows), settings.rotation
    granted = [grant(from_row(Job, row), worker_id, uuid4(), rotation, now) for row in rows]
    await save_jobs(connection, granted)
    return best_first(granted, rotation, now)


async def _update_marks(database: Database, look: _Look, settings: Settings) -> bool:
    """True if any job was marked or released."""
    if not (look.to_hold or look.ended_holds):
        return False
    async with database.autocommit() as connection:
        released = await release_jobs(connection, look.ended_holds)
        return released + await hold_jobs(connection, look.to_hold, look.holds, settings) > 0

"""The right to send probes. One holder has it at a time, so the rate holds across all workers."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID, uuid4

from sqlalchemy import select, update

from rota.domain.probe.pacing import Rank
from rota.store.database import CLOCK, Database
from rota.store.tables.probe import probe_pace

POLL = timedelta(milliseconds=50)
# How long a waiter keeps its place after it is due to ask again.
PLACE_KEPT_FOR = timedelta(milliseconds=500)

_pace = probe_pace.c
_WANTED_UNTIL = {Rank.CANARY: _pace.canary_wants_until, Rank.SWEEP: _pace.sweep_wants_until}


@dataclass(frozen=True, slots=True)
class Turn:
    token: UUID
    began_at: datetime
    backoff: float


async def take_turn(database: Database, rank: Rank, lasting: timedelta) -> Turn | timedelta:
    """The turn, or how long to wait before asking again."""
    async with database.transaction() as connection:
        row = (
            await connection.execute(select(probe_pace, CLOCK.label("now")).with_for_update())
        ).one()
        is_outranked = any(
            row._mapping[wanted] > row.now
            for other, wanted in _WANTED_UNTIL.items()
            if other < rank
        )
        if row.free_at <= row.now and not is_outranked:
            turn = Turn(uuid4(), row.now, row.backoff)
            await connection.execute(
                update(probe_pace).values(holder=turn.token, free_at=row.now + lasting)
            )
            return turn
        wait: timedelta = POLL if row.holder or row.free_at <= row.now else row.free_at - row.now
        if rank in _WANTED_UNTIL:
            kept = {_WANTED_UNTIL[rank]: row.now + wait + PLACE_KEPT_FOR}
            await connection.execute(update(probe_pace).values(kept))
        return wait


async def end_turn(database: Database, turn: Turn, backoff: float, pause: timedelta) -> None:
    # The clock drops what is under a millisecond, which must not shorten the pause.
    free_at = CLOCK + pause + timedelta(milliseconds=1)
    ending = update(probe_pace).where(_pace.holder == turn.token)
    async with database.autocommit() as connection:
        await connection.execute(ending.values(holder=None, free_at=free_at, backoff=backoff))

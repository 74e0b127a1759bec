"""Starts every rotation again after Temporal has lost them, as after a restore."""

from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import EventKind
from rota.domain.operations import OperationKind, OperationState
from rota.store.database import Database
from rota.store.notes import read_note, write_note
from rota.store.notifications import Channel, notify
from rota.store.operations import begin_operation, end_operation
from rota.store.outbox import IMPORT_PRIORITY

JOBS_PER_STEP = 2000

_NOTE = "has_used_temporal"
# A job that is with the fleet needs no workflow: its result starts one.
_WAKE = text(f"""
    WITH page AS (
        SELECT id, url, wake_at FROM jobs WHERE id > :after ORDER BY id LIMIT {JOBS_PER_STEP}
    ), woken AS (
        INSERT INTO outbox (url, kind, summary, accepted_at, body_ids, priority, due_at, deliver_at)
        SELECT url, 'repair', 'repair: Temporal lost its workflows', now(), '{{}}',
            {IMPORT_PRIORITY}, wake_at, now()
        FROM page WHERE wake_at IS NOT NULL AND NOT EXISTS (
            SELECT FROM outbox WHERE url = page.url AND deliver_at IS NOT NULL OFFSET 0
        )
        RETURNING id
    )
    SELECT max(id), (SELECT count(*) FROM woken) FROM page
""")
# These were delivered to the Temporal that is gone.
_REDELIVER = text("""
    UPDATE outbox SET deliver_at = now() WHERE id IN (
        SELECT id FROM outbox WHERE deliver_at IS NULL AND parked_at IS NULL FOR UPDATE SKIP LOCKED
    )
""")


class Revival(BaseModel):
    """Its state between two steps. It is stored, so only add defaulted fields."""

    cursor: str = ""
    woken: int = 0

    @property
    def summary(self) -> str:
        return f"{self.woken} rotations woken"


async def note_empty_temporal(database: Database) -> None:
    """Temporal has none of Rota's Schedules. Unless this is the first start, it has lost them."""
    async with database.transaction() as connection:
        if not await read_note(connection, _NOTE):
            await write_note(connection, _NOTE, True)
            return
        await connection.execute(_REDELIVER)
        await end_operation(connection, OperationKind.REVIVAL, "", OperationState.CANCELLED)
        await begin_operation(connection, OperationKind.REVIVAL, "", Revival(), "a worker")


async def wake_some(connection: AsyncConnection, revival: Revival) -> bool:
    """False at the end of the table."""
    last, woken = (await connection.execute(_WAKE, {"after": revival.cursor})).one()
    await notify(connection, Channel.OUTBOX, EventKind.REPAIR)
    revival.cursor, revival.woken = last or revival.cursor, revival.woken + woken
    return last is not None

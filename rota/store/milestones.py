"""When each periodic task last succeeded."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.store.database import read_clock
from rota.store.rows import upsert_rows
from rota.store.tables.installation import milestones

_SUCCESS = "success:"


async def note_success(connection: AsyncConnection, task: str) -> None:
    row = {"name": _SUCCESS + task, "at": await read_clock(connection)}
    await upsert_rows(connection, milestones, [row])


async def last_successes(connection: AsyncConnection) -> dict[str, datetime]:
    rows = await connection.execute(
        select(milestones).where(milestones.c.name.startswith(_SUCCESS))
    )
    return {row.name.removeprefix(_SUCCESS): row.at for row in rows}

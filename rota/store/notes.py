"""Small JSON documents, one per name, for the whole installation."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.store.rows import upsert_rows
from rota.store.tables.installation import notes


async def read_note(connection: AsyncConnection, name: str) -> Any:
    return await connection.scalar(select(notes.c.data).where(notes.c.name == name))


async def write_note(connection: AsyncConnection, name: str, data: Any) -> None:
    await upsert_rows(connection, notes, [{"name": name, "data": data}])

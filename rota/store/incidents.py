"""The rows of incidents."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.incidents.records import Incident
from rota.store.rows import from_row
from rota.store.tables.incidents import incidents

IS_ACTIVE = incidents.c.ended_at.is_(None)


async def active_incidents(connection: AsyncConnection) -> list[Incident]:
    """At most one for each host."""
    rows = await connection.execute(select(incidents).where(IS_ACTIVE))
    return [from_row(Incident, row) for row in rows]

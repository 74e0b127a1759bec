"""How often each mapped field has disagreed with pages that it ought to match."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.probe.guard import Guard
from rota.domain.settings.probe import GuardSettings
from rota.store.locks import Lock, take_lock
from rota.store.rows import from_row, to_row, upsert_rows
from rota.store.tables.probe import probe_guards


async def read_guards(connection: AsyncConnection) -> dict[str, Guard]:
    return {row.key: from_row(Guard, row) for row in await connection.execute(select(probe_guards))}


async def witness(
    connection: AsyncConnection, seen: Sequence[tuple[str, bool]], settings: GuardSettings
) -> set[str]:
    """Count each key's agreement. Returns the keys that this disarmed."""
    if not seen:
        return set()
    await take_lock(connection, Lock.PROBE_GUARDS)
    before = await read_guards(connection)
    after = {key: before.get(key) or Guard(key) for key, _ in seen}
    were_armed = [key for key, guard in after.items() if not guard.is_disarmed]
    for key, agrees in seen:
        after[key] = after[key].after(agrees, settings)
    await upsert_rows(connection, probe_guards, list(map(to_row, after.values())))
    return {key for key in were_armed if after[key].is_disarmed}

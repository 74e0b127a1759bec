"""What the probe remembers between passes: its anchors, its last passes and its running counts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.operations import Operation, OperationKind
from rota.domain.probe.anchors import ProbeMemory
from rota.store.locks import Lock, take_lock
from rota.store.rows import upsert_rows
from rota.store.tables import probe_notes, probe_tallies

_MEMORY = "memory"
_OPERATION = TypeAdapter(Operation)


async def read_memory(connection: AsyncConnection) -> ProbeMemory:
    return ProbeMemory.model_validate(await _read_note(connection, _MEMORY) or {})


@asynccontextmanager
async def changing_memory(connection: AsyncConnection) -> AsyncIterator[ProbeMemory]:
    """Its lock also orders all who begin a pass. Take it before writing a pass's row."""
    await take_lock(connection, Lock.PROBE_PASSES)
    memory = await read_memory(connection)
    before = memory.model_copy()
    yield memory
    if memory != before:
        await _write_note(connection, _MEMORY, memory.model_dump(mode="json"))


async def keep_ended_pass(connection: AsyncConnection, ended: Operation) -> None:
    """The next pass is about to take its row."""
    await _write_note(connection, ended.kind, _OPERATION.dump_python(ended, mode="json"))


async def read_ended_pass(connection: AsyncConnection, kind: OperationKind) -> Operation | None:
    note = await _read_note(connection, kind)
    return _OPERATION.validate_python(note) if note else None


async def tally(connection: AsyncConnection, group: str, outcome: str) -> None:
    statement = insert(probe_tallies).values(name=group, outcome=outcome, count=1)
    await connection.execute(
        statement.on_conflict_do_update(
            constraint=probe_tallies.primary_key, set_={"count": probe_tallies.c["count"] + 1}
        )
    )


async def read_tallies(connection: AsyncConnection, group: str) -> dict[str, int]:
    query = select(probe_tallies.c.outcome, probe_tallies.c["count"])
    rows = await connection.execute(query.where(probe_tallies.c.name == group))
    return {row[0]: row[1] for row in rows}


async def _read_note(connection: AsyncConnection, name: str) -> Any:
    return await connection.scalar(select(probe_notes.c.data).where(probe_notes.c.name == name))


async def _write_note(connection: AsyncConnection, name: str, data: Any) -> None:
    await upsert_rows(connection, probe_notes, [{"name": name, "data": data}])

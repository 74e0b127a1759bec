"""What the probe remembers between passes: its anchors and its last passes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import TypeAdapter
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.operations import Operation, OperationKind
from rota.domain.probe.anchors import ProbeMemory
from rota.store.locks import Lock, take_lock
from rota.store.notes import read_note, write_note

_MEMORY = "memory"
_OPERATION = TypeAdapter(Operation)


async def read_memory(connection: AsyncConnection) -> ProbeMemory:
    return ProbeMemory.model_validate(await read_note(connection, _MEMORY) or {})


@asynccontextmanager
async def changing_memory(connection: AsyncConnection) -> AsyncIterator[ProbeMemory]:
    """Its lock also orders all who begin a pass. Take it before writing a pass's row."""
    await take_lock(connection, Lock.PROBE_PASSES)
    memory = await read_memory(connection)
    before = memory.model_copy()
    yield memory
    if memory != before:
        await write_note(connection, _MEMORY, memory.model_dump(mode="json"))


async def keep_ended_pass(connection: AsyncConnection, ended: Operation) -> None:
    """The next pass is about to take its row."""
    await write_note(connection, ended.kind, _OPERATION.dump_python(ended, mode="json"))


async def read_ended_pass(connection: AsyncConnection, kind: OperationKind) -> Operation | None:
    note = await read_note(connection, kind)
    return _OPERATION.validate_python(note) if note else None

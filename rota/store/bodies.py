"""Rendered HTML. A body is written once, as the fleet compressed it."""

from collections.abc import Collection, Sequence

from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.fleet.envelope import Body
from rota.store.rows import is_any_of, to_row
from rota.store.tables.rotation import bodies

_INSERT = insert(bodies).returning(bodies.c.id, sort_by_parameter_order=True)
_READ = select(bodies).where(
    bodies.c.id == bindparam("id"), bodies.c.decoded_size <= bindparam("max_bytes")
)
_DELETE = delete(bodies).where(is_any_of(bodies.c.id, "ids"))


async def stage_bodies(
    connection: AsyncConnection, posted: Sequence[Body | None]
) -> list[int | None]:
    """The id of each body, in order."""
    rows = [to_row(body) for body in posted if body]
    ids = iter((await connection.execute(_INSERT, rows)).scalars() if rows else ())
    return [next(ids) if body else None for body in posted]


async def delete_bodies(connection: AsyncConnection, ids: Collection[int]) -> None:
    if ids:
        await connection.execute(_DELETE, {"ids": list(ids)})


async def read_staged_body(
    connection: AsyncConnection, body_id: int, max_bytes: int
) -> tuple[bytes, str] | None:
    """With its encoding. None if it decodes to more than `max_bytes`."""
    row = (await connection.execute(_READ, {"id": body_id, "max_bytes": max_bytes})).first()
    return (row.content, row.encoding) if row else None

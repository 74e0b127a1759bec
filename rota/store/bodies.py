"""Rendered HTML. Each distinct content is written once, as the fleet compressed it."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.fleet.envelope import Body
from rota.store.rows import is_any_of, to_row
from rota.store.tables.rotation import bodies

# The lock keeps a body from being deleted before the event that names it has committed.
_TAKE_STORED = (
    select(bodies.c.digest, bodies.c.id)
    .where(is_any_of(bodies.c.digest, "digests"))
    .with_for_update(read=True, key_share=True)
)
_INSERT = insert(bodies).on_conflict_do_nothing().returning(bodies.c.digest, bodies.c.id)
_READ = select(bodies.c.id, bodies.c.content, bodies.c.encoding).where(
    is_any_of(bodies.c.id, "ids")
)
# A locked body is being taken by a result. Should that fail, upkeep collects it.
_DELETE = delete(bodies).where(
    bodies.c.id.in_(
        select(bodies.c.id).where(is_any_of(bodies.c.id, "ids")).with_for_update(skip_locked=True)
    )
)


async def stage_bodies(
    connection: AsyncConnection, posted: Sequence[Body | None]
) -> list[int | None]:
    """The id of each body, in order."""
    wanted = {body.digest: body for body in posted if body}
    ids: dict[bytes, int] = {}
    # A second round finds what another result has inserted in the meantime.
    while missing := wanted.keys() - ids.keys():
        ids |= (await connection.execute(_TAKE_STORED, {"digests": list(missing)})).all()
        if rows := [to_row(wanted[digest]) for digest in sorted(missing - ids.keys())]:
            ids |= (await connection.execute(_INSERT, rows)).all()
    return [ids[body.digest] if body else None for body in posted]


async def delete_bodies(connection: AsyncConnection, ids: Collection[int]) -> None:
    """Those of them that nothing uses any more. Call it last, since it locks shared rows."""
    if ids:
        await connection.execute(_DELETE, {"ids": list(ids)})


async def read_bodies(
    connection: AsyncConnection, ids: Collection[int]
) -> dict[int, tuple[bytes, str]]:
    """Each with its encoding."""
    rows = await connection.execute(_READ, {"ids": list(ids)})
    return {row.id: (row.content, row.encoding) for row in rows}

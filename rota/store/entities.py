"""The canonical URL that each entity last declared."""

from sqlalchemy import bindparam, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.rotation.adoption import Entity
from rota.store.rows import from_row, to_row, upsert_rows
from rota.store.tables.rotation import entities

_INSERT_IF_NEW = insert(entities).on_conflict_do_nothing()
_LOCK = select(entities).where(entities.c.prefix == bindparam("prefix")).with_for_update()


async def lock_entity(connection: AsyncConnection, seen: Entity) -> Entity:
    """The stored entity, which is `seen` itself if it is new."""
    await connection.execute(_INSERT_IF_NEW, to_row(seen))
    return from_row(Entity, (await connection.execute(_LOCK, {"prefix": seen.prefix})).one())


async def save_entity(connection: AsyncConnection, entity: Entity) -> None:
    await upsert_rows(connection, entities, [to_row(entity)])

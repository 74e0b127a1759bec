"""A walk's queues: the documents that it has yet to read, and its errands."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, delete, exists, func, or_, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.sitemaps.records import Errand, ErrandKind, Reading, WalkedDocument
from rota.store.rows import from_row, is_any_of, to_row
from rota.store.tables.sitemaps import walk_batches, walk_documents, walk_errands

_QUEUE_DOCUMENTS = text("""
    INSERT INTO walk_documents (walk_id, url, parent_url, level)
    SELECT :walk_id, url, :parent_url, :level
    FROM unnest(CAST(:urls AS text[])) WITH ORDINALITY AS child (url, place) ORDER BY place
    ON CONFLICT DO NOTHING
""")


def errands_of(walk_id: int, kind: ErrandKind) -> ColumnElement[bool]:
    return (walk_errands.c.walk_id == walk_id) & (walk_errands.c.kind == kind)


async def clear_scratch(
    connection: AsyncConnection, walk_id: int, but: Collection[ErrandKind] = ()
) -> bool:
    """Whether any work on URLs was left undone."""
    has_work = [
        exists().where(table.c.walk_id == walk_id) for table in (walk_batches, walk_errands)
    ]
    was_left = await connection.scalar(select(or_(*has_work)))
    for table in (walk_batches, walk_documents):
        await connection.execute(delete(table).where(table.c.walk_id == walk_id))
    errands = delete(walk_errands).where(walk_errands.c.walk_id == walk_id)
    await connection.execute(errands.where(walk_errands.c.kind.not_in(but)))
    return bool(was_left)


async def analyse_errands(connection: AsyncConnection) -> None:
    """The table goes from empty to a million rows faster than autovacuum notices."""
    await connection.execute(text("ANALYZE (SKIP_LOCKED) walk_errands"))


async def queue_documents(
    connection: AsyncConnection, walk_id: int, urls: Sequence[str], parent: WalkedDocument | None
) -> int:
    """Returns how many the walk had not met before."""
    place = {"parent_url": parent and parent.url, "level": parent.level + 1 if parent else 0}
    queued = await connection.execute(_QUEUE_DOCUMENTS, {"walk_id": walk_id, "urls": urls, **place})
    return queued.rowcount


async def next_document(connection: AsyncConnection, walk_id: int) -> WalkedDocument | None:
    query = (
        select(walk_documents)
        .where(walk_documents.c.walk_id == walk_id, walk_documents.c.reading.is_(None))
        .order_by(walk_documents.c.position)
        .limit(1)
    )
    row = (await connection.execute(query)).first()
    return from_row(WalkedDocument, row) if row else None


async def documents_with(
    connection: AsyncConnection, walk_id: int, reading: Reading
) -> list[WalkedDocument]:
    query = (
        select(walk_documents)
        .where(walk_documents.c.walk_id == walk_id, walk_documents.c.reading == reading)
        .order_by(walk_documents.c.position)
    )
    return [from_row(WalkedDocument, row) for row in await connection.execute(query)]


async def save_document(
    connection: AsyncConnection, walk_id: int, document: WalkedDocument
) -> None:
    row = to_row(document)
    statement = insert(walk_documents).values(walk_id=walk_id, **row)
    await connection.execute(
        statement.on_conflict_do_update(constraint=walk_documents.primary_key, set_=row)
    )


async def add_errands(connection: AsyncConnection, walk_id: int, errands: Sequence[Errand]) -> None:
    if errands:
        rows = [{"walk_id": walk_id, **to_row(errand)} for errand in errands]
        await connection.execute(insert(walk_errands).on_conflict_do_nothing(), rows)


async def peek_errands(
    connection: AsyncConnection, walk_id: int, kind: ErrandKind, limit: int
) -> list[Errand]:
    query = (
        select(walk_errands)
        .where(errands_of(walk_id, kind))
        .order_by(walk_errands.c.turn, walk_errands.c.url)
        .limit(limit)
    )
    return [from_row(Errand, row) for row in await connection.execute(query)]


async def take_errands(
    connection: AsyncConnection, walk_id: int, kind: ErrandKind, limit: int
) -> list[Errand]:
    errands = await peek_errands(connection, walk_id, kind, limit)
    if errands:
        await connection.execute(
            delete(walk_errands).where(
                errands_of(walk_id, kind), is_any_of(walk_errands.c.url, "urls")
            ),
            {"urls": [errand.url for errand in errands]},
        )
    return errands


async def count_errands(connection: AsyncConnection, walk_id: int, kind: ErrandKind) -> int:
    return await connection.scalar(select(func.count()).where(errands_of(walk_id, kind))) or 0


async def drop_errands(connection: AsyncConnection, walk_id: int, kind: ErrandKind) -> None:
    await connection.execute(delete(walk_errands).where(errands_of(walk_id, kind)))


async def drop_candidates(connection: AsyncConnection, walk_id: int, owners: Sequence[str]) -> None:
    of_owners = errands_of(walk_id, ErrandKind.DEPARTURE) & is_any_of(
        walk_errands.c.owner, "owners"
    )
    await connection.execute(delete(walk_errands).where(of_owners), {"owners": owners})


async def deal_turns(connection: AsyncConnection, walk_id: int) -> None:
    """One action per owner in turn, so that no list uses up the budget before the others."""
    await analyse_errands(connection)
    errands, documents = walk_errands.c, walk_documents.c
    in_list = func.row_number().over(partition_by=errands.owner, order_by=errands.url)
    ranked = (
        select(errands.url, in_list.label("round"), documents.position)
        .join(walk_documents, (documents.walk_id == walk_id) & (documents.url == errands.owner))
        .where(errands_of(walk_id, ErrandKind.ACTION))
        .subquery()
    )
    turn = func.row_number().over(order_by=(ranked.c.round, ranked.c.position))
    dealt = select(ranked.c.url, turn.label("turn")).subquery()
    await connection.execute(
        update(walk_errands)
        .where(errands_of(walk_id, ErrandKind.ACTION), errands.url == dealt.c.url)
        .values(turn=dealt.c.turn)
    )

"""Events on their way to a rotation. A row lives until it is applied, not just delivered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Integer, Interval, bindparam, delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import AcceptedResult, Event, EventKind
from rota.store.database import CLOCK, Database
from rota.store.notifications import Channel, notify
from rota.store.rows import from_row, is_any_of
from rota.store.tables import outbox

# A finished render waits for nothing else, and a big import waits for everything.
_PRIORITIES = {EventKind.RESULT: 0, EventKind.ADMISSION: 2}
_DEFAULT_PRIORITY = 1

_INSERT = insert(outbox)
_INSERT_AND_NOTIFY = _INSERT.returning(func.pg_notify(Channel.OUTBOX.value, bindparam("kinds")))
_is_pending = (outbox.c.url == bindparam("of_url")) & outbox.c.parked_at.is_(None)
_TAKE_PENDING = delete(outbox).where(_is_pending).returning(outbox)
_TAKE_ONE = _TAKE_PENDING.where(outbox.c.id == bindparam("only_id"))
_PENDING_IDS = select(outbox.c.id).where(_is_pending).order_by(outbox.c.id)
_next_to_deliver = (
    select(outbox.c.id)
    .where(outbox.c.deliver_at <= func.statement_timestamp())
    .order_by(outbox.c.priority, outbox.c.due_at)
    .limit(bindparam("limit", type_=Integer))
    .with_for_update(skip_locked=True)
    .cte()
    .prefix_with("MATERIALIZED")
)
_RESERVE = (
    update(outbox)
    .where(outbox.c.id == _next_to_deliver.c.id)
    .values(
        deliver_at=CLOCK + bindparam("reserved_for", type_=Interval),
        deliveries=outbox.c.deliveries + 1,
    )
    .returning(outbox.c.id, outbox.c.url, outbox.c.kind, outbox.c.summary, outbox.c.deliveries)
)
# A locked row is being applied, so it needs no bookkeeping.
_still_pending = outbox.c.id.in_(
    select(outbox.c.id)
    .where(is_any_of(outbox.c.id, "ids"), outbox.c.parked_at.is_(None))
    .with_for_update(skip_locked=True)
)
_MARK_DELIVERED = update(outbox).where(_still_pending).values(deliver_at=None, delivered_at=CLOCK)
_POSTPONE = (
    update(outbox)
    .where(_still_pending)
    .values(deliver_at=CLOCK + bindparam("wait", type_=Interval))
)


@dataclass(frozen=True, slots=True)
class Delivery:
    id: int
    url: str
    kind: EventKind
    summary: str
    deliveries: int


async def add_events(
    connection: AsyncConnection,
    events: Sequence[Event],
    due_at: Mapping[str, datetime] | None = None,
) -> None:
    """Events of one priority are delivered in order of `due_at` by URL, else of acceptance."""
    if not events:
        return
    rows = [
        {
            "url": event.url,
            "kind": event.kind,
            "summary": event.summary,
            "accepted_at": event.accepted_at,
            "result": event.result.model_dump(mode="json") if event.result else None,
            "body_ids": event.result.body_ids if event.result else [],
            "render_interval": event.render_interval,
            "priority": _PRIORITIES.get(event.kind, _DEFAULT_PRIORITY),
            "due_at": due_at[event.url] if due_at else event.accepted_at,
            "deliver_at": event.accepted_at,
        }
        for event in events
    ]
    kinds = ",".join(sorted({event.kind for event in events}))
    if len(rows) == 1:  # As for every result, where a round trip is worth saving.
        await connection.execute(_INSERT_AND_NOTIFY, {**rows[0], "kinds": kinds})
    else:
        await connection.execute(_INSERT, rows)
        await notify(connection, Channel.OUTBOX, kinds)


async def pending_ids(connection: AsyncConnection, url: str) -> list[int]:
    return list((await connection.execute(_PENDING_IDS, {"of_url": url})).scalars())


async def take_pending(
    connection: AsyncConnection, url: str, only_id: int | None = None
) -> list[Event]:
    """Remove the URL's events, in the order of acceptance. A rollback puts them back."""
    if only_id is None:
        rows = await connection.execute(_TAKE_PENDING, {"of_url": url})
    else:
        rows = await connection.execute(_TAKE_ONE, {"of_url": url, "only_id": only_id})
    return [
        Event(
            row.url,
            row.kind,
            row.summary,
            row.accepted_at,
            AcceptedResult.model_validate(row.result) if row.result else None,
            row.render_interval,
        )
        for row in sorted(rows, key=lambda row: row.id)
    ]


async def reserve_deliveries(
    database: Database, limit: int, reserved_for: timedelta
) -> list[Delivery]:
    """The next events to signal. If this relay dies, another takes them after `reserved_for`."""
    async with database.autocommit() as connection:
        rows = await connection.execute(_RESERVE, {"limit": limit, "reserved_for": reserved_for})
    return [from_row(Delivery, row) for row in rows]


async def mark_delivered(database: Database, ids: Sequence[int]) -> None:
    async with database.autocommit() as connection:
        await connection.execute(_MARK_DELIVERED, {"ids": ids})


async def postpone_delivery(database: Database, event_id: int, wait: timedelta) -> None:
    async with database.autocommit() as connection:
        await connection.execute(_POSTPONE, {"ids": [event_id], "wait": wait})

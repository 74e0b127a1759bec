"""The latest decisions about each URL. A workflow run holds only its last few renders."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, delete, insert, literal_column, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.events import EventKind
from rota.domain.problems import RenderFailure
from rota.store.rows import from_row, to_row
from rota.store.tables.rotation import decisions

DECISIONS_KEPT = 50

_of_url = decisions.c.url == bindparam("of_url")
_NEWEST_FIRST = select(decisions).where(_of_url).order_by(decisions.c.id.desc())
_first_to_go = (
    _NEWEST_FIRST.with_only_columns(decisions.c.id)
    .offset(literal_column(str(DECISIONS_KEPT - 1)))
    .limit(literal_column("1"))
    .scalar_subquery()
)
# Each insert makes room for itself, which saves a round trip on every render.
_INSERT = insert(decisions).add_cte(
    delete(decisions).where(_of_url, decisions.c.id <= _first_to_go).cte()
)


@dataclass(frozen=True, slots=True)
class LoggedDecision:
    at: datetime
    kind: EventKind
    summary: str
    signal_key: str | None = None
    failure: RenderFailure | None = None


async def log_decisions(
    connection: AsyncConnection, url: str, logged: Sequence[LoggedDecision]
) -> None:
    if logged:
        rows = [
            {"url": url, "of_url": url, **to_row(decision)} for decision in logged[-DECISIONS_KEPT:]
        ]
        await connection.execute(_INSERT, rows)


async def read_decisions(connection: AsyncConnection, url: str) -> list[LoggedDecision]:
    """Newest first."""
    rows = await connection.execute(_NEWEST_FIRST, {"of_url": url})
    return [from_row(LoggedDecision, row) for row in rows]

"""Which slices of time had a crawler's visit to a target."""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.rotation.demand import oldest_kept_slice, slice_start
from rota.domain.settings.rotation import RotationSettings
from rota.store.database import CLOCK, Database, read_clock
from rota.store.rows import is_any_of
from rota.store.tables import milestones, visits

_FIRST_VISIT = "first_visit"

# Once recording has begun, a URL with no row is known to be unvisited rather than unknown.
RECORDED_SINCE = (
    select(milestones.c.at)
    .where(milestones.c.name == _FIRST_VISIT)
    .scalar_subquery()
    .label("recorded_since")
)
_BEGIN_RECORDING = insert(milestones).values(name=_FIRST_VISIT, at=CLOCK).on_conflict_do_nothing()
_RECORD = text("""
    INSERT INTO visits
    SELECT url, ARRAY[CAST(:slice AS timestamptz)] FROM targets WHERE url = ANY(:urls) ORDER BY url
    ON CONFLICT (url) DO UPDATE
    SET slices = excluded.slices || ARRAY(SELECT s FROM unnest(visits.slices) s WHERE s >= :oldest)
    WHERE NOT visits.slices @> excluded.slices
""")
_FORGET = delete(visits).where(is_any_of(visits.c.url, "urls"))


async def record_visits(
    database: Database, urls: Collection[str], rotation: RotationSettings
) -> None:
    """Mark the current slice as visited for those of `urls` that are targets."""
    if not (urls and rotation.demand_enabled):
        return
    async with database.transaction() as connection:
        now = await read_clock(connection)
        await connection.execute(_BEGIN_RECORDING)
        window = {"slice": slice_start(now, rotation), "oldest": oldest_kept_slice(now, rotation)}
        await connection.execute(_RECORD, {"urls": list(urls), **window})


async def forget_visits(connection: AsyncConnection, urls: Sequence[str]) -> None:
    if urls:
        await connection.execute(_FORGET, {"urls": urls})

"""How often crawlers visit each target, and in which slices of time."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.adaptive.estimates import DEMAND_MEMORY
from rota.domain.rotation.demand import oldest_kept_slice, slice_start
from rota.domain.settings.rotation import RotationSettings
from rota.store.database import CLOCK, Database, read_clock
from rota.store.rows import is_any_of
from rota.store.tables.installation import milestones
from rota.store.tables.rotation import visits

_FIRST_VISIT = "first_visit"

# Once recording has begun, a URL with no row is known to be unvisited rather than unknown.
RECORDED_SINCE = (
    select(milestones.c.at)
    .where(milestones.c.name == _FIRST_VISIT)
    .scalar_subquery()
    .label("recorded_since")
)
_BEGIN_RECORDING = insert(milestones).values(name=_FIRST_VISIT, at=CLOCK).on_conflict_do_nothing()
# Past 50 memories nothing is left, and exp() would soon refuse its argument.
_RECORD = text("""
    INSERT INTO visits
    SELECT url, ARRAY[CAST(:slice AS timestamptz)], requests, :now
    FROM unnest(CAST(:urls AS text[]), CAST(:counts AS float8[])) AS given (url, requests)
    WHERE EXISTS (SELECT FROM targets WHERE targets.url = given.url OFFSET 0)
    ORDER BY url COLLATE "C"
    ON CONFLICT (url) DO UPDATE SET
        slices = CASE WHEN visits.slices @> excluded.slices THEN visits.slices
            ELSE excluded.slices || ARRAY(SELECT s FROM unnest(visits.slices) s WHERE s >= :oldest)
        END,
        requests = excluded.requests + visits.requests * exp(-least(50, greatest(0,
            extract(epoch FROM excluded.counted_at - visits.counted_at)::float8 / :memory_s
        ))),
        counted_at = excluded.counted_at
""")
_FORGET = delete(visits).where(is_any_of(visits.c.url, "urls"))


async def record_visits(
    database: Database, urls: Mapping[str, int], rotation: RotationSettings
) -> None:
    """Count the requests, and mark the current slice, for those of `urls` that are targets."""
    if not (urls and rotation.demand_enabled):
        return
    async with database.transaction() as connection:
        now = await read_clock(connection)
        await connection.execute(_BEGIN_RECORDING)
        window = {"slice": slice_start(now, rotation), "oldest": oldest_kept_slice(now, rotation)}
        counted = {"urls": list(urls), "counts": list(urls.values()), "now": now}
        memory_s = DEMAND_MEMORY * rotation.default_interval.total_seconds()
        await connection.execute(_RECORD, {**counted, **window, "memory_s": memory_s})


async def forget_visits(connection: AsyncConnection, urls: Sequence[str]) -> None:
    if urls:
        await connection.execute(_FORGET, {"urls": urls})

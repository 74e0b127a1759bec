"""The URLs that the canary probes."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.records import TargetState
from rota.store.locks import Lock, take_lock
from rota.store.tables.probe import probe_cohorts
from rota.store.tables.rotation import targets

_cohorts = probe_cohorts.c


async def cohort_sizes(connection: AsyncConnection) -> dict[str, int]:
    rows = await connection.execute(select(_cohorts.key, func.count()).group_by(_cohorts.key))
    return {row[0]: row[1] for row in rows}


async def replace_cohorts(connection: AsyncConnection, urls: Mapping[str, Sequence[str]]) -> None:
    await take_lock(connection, Lock.PROBE_PASSES)
    await connection.execute(delete(probe_cohorts))
    if rows := [{"url": url, "key": key} for key in urls for url in urls[key]]:
        await connection.execute(insert(probe_cohorts), rows)


async def cohort_after(connection: AsyncConnection, cursor: str, limit: int) -> list[str]:
    query = (
        select(_cohorts.url)
        .join(targets, targets.c.url == _cohorts.url)
        .where(_cohorts.url > cursor, targets.c.state == TargetState.ACTIVE)
        .order_by(_cohorts.url)
        .limit(limit)
    )
    return list(await connection.scalars(query))

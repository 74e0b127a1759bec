"""Each series per minute, for charts, and in total, for Prometheus. All processes add to both."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.metrics.catalogue import Metric, MetricKind
from rota.domain.metrics.meter import Sample
from rota.store.tables.metrics import metric_minutes, metric_totals

KEPT_FOR = timedelta(days=7)
# The values of the labels are stored as one text.
_BETWEEN = "\x1f"

_GIVEN = """
    unnest(
        CAST(:names AS text[]), CAST(:labels AS text[]),
        CAST(:buckets AS smallint[]), CAST(:values AS float8[])
    ) AS given (name, labels, bucket, value)
"""
_INTO_MINUTE = f"""
    INSERT INTO metric_minutes
    SELECT name, date_trunc('minute', now()), labels, bucket, value FROM {_GIVEN}
    ON CONFLICT (name, minute, labels, bucket) DO UPDATE SET value =
"""
_ADD_TO_MINUTE = text(f"{_INTO_MINUTE} metric_minutes.value + excluded.value")
_SET_IN_MINUTE = text(f"{_INTO_MINUTE} excluded.value")
_ADD_TO_TOTALS = text(f"""
    INSERT INTO metric_totals SELECT * FROM {_GIVEN}
    ON CONFLICT (name, labels, bucket) DO UPDATE SET value = metric_totals.value + excluded.value
""")


async def add_samples(connection: AsyncConnection, samples: Sequence[Sample]) -> None:
    if samples:
        for statement in (_ADD_TO_TOTALS, _ADD_TO_MINUTE):
            await connection.execute(statement, _as_columns(samples))


async def set_gauges(connection: AsyncConnection, samples: Sequence[Sample]) -> None:
    """A minute keeps its last value."""
    await connection.execute(_SET_IN_MINUTE, _as_columns(samples))


async def read_totals(connection: AsyncConnection, metrics: Collection[Metric]) -> list[Sample]:
    query = select(metric_totals).where(metric_totals.c.name.in_([one.name for one in metrics]))
    rows = await connection.execute(query.order_by(*metric_totals.primary_key))
    return [Sample(row.name, _split(row.labels), row.bucket, row.value) for row in rows]


async def read_rollups(
    connection: AsyncConnection, metrics: Collection[Metric], since: datetime, step: timedelta
) -> dict[datetime, list[Sample]]:
    """By the start of each step that has any, oldest first. Gauges give their highest value."""
    minutes = metric_minutes.c
    start = func.date_bin(step, minutes.minute, since).label("start")
    gauges = {metric.name for metric in metrics if metric.kind is MetricKind.GAUGE}
    series = (minutes.name, minutes.labels, minutes.bucket)
    query = (
        select(start, *series, func.sum(minutes.value), func.max(minutes.value))
        .where(minutes.name.in_([metric.name for metric in metrics]), minutes.minute >= since)
        .group_by(start, *series)
        .order_by(start)
    )
    found: dict[datetime, list[Sample]] = {}
    for at, name, labels, bucket, total, highest in await connection.execute(query):
        value = highest if name in gauges else total
        found.setdefault(at, []).append(Sample(name, _split(labels), bucket, value))
    return found


async def delete_old_rollups(connection: AsyncConnection, metrics: Collection[str]) -> None:
    is_old = metric_minutes.c.name.in_(metrics) & (metric_minutes.c.minute < func.now() - KEPT_FOR)
    await connection.execute(delete(metric_minutes).where(is_old))


def _as_columns(samples: Sequence[Sample]) -> dict[str, list[object]]:
    """In one order for all processes, which rules out a deadlock."""
    ordered = sorted(samples)
    return {
        "names": [sample.name for sample in ordered],
        "labels": [_BETWEEN.join(map(_storable, sample.labels)) for sample in ordered],
        "buckets": [sample.bucket for sample in ordered],
        "values": [sample.value for sample in ordered],
    }


def _split(labels: str) -> tuple[str, ...]:
    return tuple(labels.split(_BETWEEN)) if labels else ()


def _storable(label: str) -> str:
    return label if label.isprintable() else ascii(label)

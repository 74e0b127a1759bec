"""A chart's series, a value for each step. None is a gap."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from api.console import formats
from api.console.charts.kinds import Chart
from api.console.charts.spans import Span
from rota.domain.metrics.catalogue import ROLE_UP

MAX_SERIES = 8


@dataclass(frozen=True)
class Series:
    name: str
    values: list[float | None]
    summary: float | None
    is_flagged: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    unit: str
    starts: list[datetime]
    series: list[Series]
    silent: list[bool]
    """The steps in which the role did not report."""
    is_stacked: bool = True
    format: formats.Format = formats.count
    note: str = ""


def plot_of(chart: Chart, spans: Sequence[Span], whole: Span) -> Plot:
    is_stacked = chart.form == "counts"
    readings = [chart.read(span) for span in spans]
    silent = [
        not (span.gauge(ROLE_UP, role=chart.role) or any(reading.values()))
        for span, reading in zip(spans, readings, strict=True)
    ]
    overall = chart.read(whole)

    def series_of(name: str) -> Series:
        values = [
            None if is_silent and is_stacked else reading.get(name, 0 if is_stacked else None)
            for reading, is_silent in zip(readings, silent, strict=True)
        ]
        summary = overall.get(name)
        if chart.form == "gauges":
            # The last step may have only just begun.
            summary = values[-2] if values[-1] is None else values[-1]
        is_flagged = name in chart.flagged or name.rpartition(" · ")[2] in chart.flagged
        return Series(name, values, summary, is_flagged and any(values))

    series = [
        one
        for one in map(series_of, dict.fromkeys(name for names in readings for name in names))
        if any(one.values) or (not is_stacked and 0 in one.values)
    ]
    if is_stacked:
        series.sort(key=lambda one: -(one.summary or 0))
    kept, rest = _capped(series)
    note = chart.note
    if rest and is_stacked:
        kept.append(_sum_of(rest))
    elif rest:
        note = f"{note} {len(rest)} more series are not drawn.".strip()
    step = formats.seconds((spans[1].start - spans[0].start).total_seconds())
    unit = f"per {step.removeprefix('1 ')}" if is_stacked else chart.unit
    starts = [span.start for span in spans]
    return Plot(chart.title, unit, starts, kept, silent, is_stacked, chart.format, note)


def _capped(series: list[Series]) -> tuple[list[Series], list[Series]]:
    """However small, a flagged series is kept."""
    plain = [one for one in series if not one.is_flagged]
    return plain[:MAX_SERIES] + [one for one in series if one.is_flagged], plain[MAX_SERIES:]


def _sum_of(rest: list[Series]) -> Series:
    columns = zip(*(one.values for one in rest), strict=True)
    values = [None if None in column else sum(filter(None, column), 0.0) for column in columns]
    return Series(f"{len(rest)} more", values, sum(filter(None, values)))

"""The kinds of chart and table that the catalogue is made of."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from api.console import formats
from api.console.charts.spans import Span, ratio
from rota.domain.metrics.catalogue import Metric

Values = Mapping[str, float | None]
Wanted = str | Collection[str]
Role = Literal["api", "worker"]


@dataclass(frozen=True)
class Chart:
    title: str
    metrics: tuple[Metric, ...]
    read: Callable[[Span], Values]
    unit: str
    format: formats.Format = formats.count
    form: Literal["counts", "measures", "gauges"] = "measures"
    """Counts are stacked bars, and the others lines. A gauge's legend has its latest value."""
    role: Role = "api"
    """Which role counts it. No count is a zero only while that role reports."""
    flagged: Collection[str] = ()
    note: str = ""


@dataclass(frozen=True)
class Table:
    """One row for each value of `by`, over the whole range."""

    title: str
    metric: Metric
    by: str
    columns: Mapping[str, Callable[[Span], str]]

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (self.metric,)


def counts(
    title: str, metric: Metric, by: str, role: Role = "api", flagged: str = "", note: str = ""
) -> Chart:
    def read(span: Span) -> Values:
        return {name: part.count(metric) for name, part in span.split(metric, by).items()}

    return Chart(
        title, (metric,), read, "", form="counts", role=role, flagged=flagged.split(), note=note
    )


def grouped(
    title: str, metric: Metric, by: str, role: Role, flagged: str = "", **groups: Wanted
) -> Chart:
    def read(span: Span) -> Values:
        return {name: span.count(metric, **{by: wanted}) for name, wanted in groups.items()}

    return Chart(title, (metric,), read, "", form="counts", role=role, flagged=flagged.split())


def quantiles(
    title: str, metric: Metric, by: str = "", role: Role = "api", unit: str = "", note: str = ""
) -> Chart:
    def read(span: Span) -> Values:
        return {
            f"{name} {word}" if by else word: part.quantile(metric, share)
            for name, part in span.split(metric, by).items()
            for word, share in (("median", 0.5), ("p95", 0.95))
        }

    shown = formats.count if unit else formats.seconds
    return Chart(title, (metric,), read, unit or "time", shown, role=role, note=note)


def shares(
    title: str, metric: Metric, by: str, label: str, part: Wanted, whole: Wanted = ()
) -> Chart:
    def read(span: Span) -> Values:
        among = {label: whole} if whole else {}
        return {
            name: ratio(one.count(metric, **{label: part}), one.count(metric, **among))
            for name, one in span.split(metric, by).items()
        }

    return Chart(title, (metric,), read, "share", formats.share, role="worker")


def gauges(title: str, unit: str, flagged: str = "", **named: Metric) -> Chart:
    def read(span: Span) -> Values:
        return {formats.words(name): span.gauge(metric) for name, metric in named.items()}

    shown = formats.seconds if unit == "time" else formats.count
    metrics = tuple(named.values())
    return Chart(title, metrics, read, unit, shown, "gauges", flagged=flagged.split())


def times_table(title: str, metric: Metric, by: str) -> Table:
    columns: dict[str, Callable[[Span], str]] = {
        "Count": lambda span: formats.count(span.count(metric)),
        "Median": lambda span: formats.seconds(span.quantile(metric, 0.5)),
        "p95": lambda span: formats.seconds(span.quantile(metric, 0.95)),
        "Mean": lambda span: formats.seconds(span.mean(metric)),
    }
    return Table(title, metric, by, columns)

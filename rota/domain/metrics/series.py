"""Reads sums, shares and quantiles out of rollups."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from rota.domain.metrics.catalogue import Metric, MetricKind
from rota.domain.metrics.meter import SUM, Sample


class Totals:
    """The samples of one span of time. A keyword picks a label's value, or several."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._by_name: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            self._by_name[sample.name].append(sample)

    def count(self, metric: Metric, **wanted: str | Collection[str]) -> float:
        """A counter's growth, or how many values a histogram has."""
        buckets = self.buckets(metric, **wanted)
        is_histogram = metric.kind is MetricKind.HISTOGRAM
        return sum(value for bucket, value in buckets.items() if (bucket != SUM) == is_histogram)

    def buckets(self, metric: Metric, **wanted: str | Collection[str]) -> dict[int, float]:
        tests = [
            (metric.labels.index(name), [values] if isinstance(values, str) else values)
            for name, values in wanted.items()
        ]
        sums: dict[int, float] = defaultdict(float)
        for sample in self._by_name[metric.name]:
            if all(sample.labels[place] in values for place, values in tests):
                sums[sample.bucket] += sample.value
        return sums


def quantile(metric: Metric, buckets: Mapping[int, float], share: float) -> float | None:
    """Interpolated within its bucket, as Prometheus does. None with no values."""
    left = share * sum(value for bucket, value in buckets.items() if bucket != SUM)
    if not left:
        return None
    for bucket, (low, high) in enumerate(zip((0, *metric.edges), metric.edges, strict=False)):
        if (count := buckets.get(bucket, 0)) >= left:
            return low + (high - low) * left / count
        left -= count
    return metric.edges[-1]

"""The samples of a stretch of time: one column of a chart, or its whole range."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from rota.domain.metrics.catalogue import Metric
from rota.domain.metrics.meter import SUM, Sample
from rota.domain.metrics.series import Totals, quantile


class Span(Totals):
    def __init__(self, samples: Iterable[Sample], start: datetime, end: datetime) -> None:
        super().__init__(samples)
        self.start, self.end = start, end

    def split(self, metric: Metric, labels: str) -> dict[str, "Span"]:
        """By the values of these labels."""
        places = [metric.labels.index(label) for label in labels.split()]
        groups: dict[str, list[Sample]] = defaultdict(list)
        for sample in self._by_name[metric.name]:
            values = (sample.labels[place] for place in places if place < len(sample.labels))
            groups[" · ".join(filter(None, values)) or "all"].append(sample)
        return {name: Span(groups[name], self.start, self.end) for name in sorted(groups)}

    def gauge(self, metric: Metric, **labels: str) -> float | None:
        return self.buckets(metric, **labels).get(SUM)

    def quantile(self, metric: Metric, share: float) -> float | None:
        return quantile(metric, self.buckets(metric), share)

    def mean(self, metric: Metric) -> float | None:
        return ratio(self.buckets(metric).get(SUM, 0), self.count(metric))


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None

"""When each page of a site truly changes, and when crawlers ask for it."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from rota.domain.adaptive.choice import Limits
from rota.domain.errors import TooLargeError

DAY_S = 86_400
MAX_EVENTS = 30_000_000

_ZIPF_EXPONENT = 0.8
_MEDIAN_CHANGE_RATE = 1 / (7 * DAY_S)
_CHANGE_SIGMA = 1.5


@dataclass(frozen=True, slots=True)
class Rates:
    change_rate: float
    demand: float
    limits: Limits
    route: str = "default"


@dataclass(frozen=True, slots=True)
class SimulatedPage:
    rates: Rates
    changes: list[float]
    requests: list[float]
    phase: float
    """Its place in its first interval, from 0 to 1."""

    def first_change_after(self, instant: float) -> float:
        place = bisect(self.changes, instant)
        return self.changes[place] if place < len(self.changes) else math.inf

    def requests_between(self, start: float, end: float) -> int:
        return bisect(self.requests, end) - bisect(self.requests, start) if start < end else 0


def synthetic_rates(count: int, limits: Limits, random: Random) -> list[Rates]:
    """Demand by Zipf rank, a request a day on average. Change rates are log-normal, and apart."""
    weights = [rank**-_ZIPF_EXPONENT for rank in range(1, count + 1)]
    scale = count / sum(weights) / DAY_S
    return [
        Rates(_MEDIAN_CHANGE_RATE * random.lognormvariate(0, _CHANGE_SIGMA), weight * scale, limits)
        for weight in weights
    ]


def make_pages(site: Sequence[Rates], seconds: float, random: Random) -> list[SimulatedPage]:
    if sum(rates.change_rate + rates.demand for rates in site) * seconds > MAX_EVENTS:
        raise TooLargeError(f"that takes over {MAX_EVENTS} events; plan fewer days or URLs")
    return [
        SimulatedPage(
            rates,
            poisson_times(rates.change_rate, 0, seconds, random),
            poisson_times(rates.demand, 0, seconds, random),
            random.random(),
        )
        for rates in site
    ]


def poisson_times(rate: float, start: float, end: float, random: Random) -> list[float]:
    times = []
    while (start := start + random.expovariate(rate)) < end:
        times.append(start)
    return times

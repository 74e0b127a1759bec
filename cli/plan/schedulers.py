"""Each mode's own rules, told only what a rotation knows: visits, and whether a page differs."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from random import Random

from rota.domain.adaptive.allocation import Allocation, Evidence, cadence_for, first_priors
from rota.domain.adaptive.choice import Limits
from rota.domain.adaptive.estimates import History, after_render, demand_exposure, faded
from rota.domain.adaptive.pricing import set_price
from rota.domain.records import Visits
from rota.domain.rotation.ladder import next_rung
from rota.domain.settings.rotation import RotationSettings
from rota.domain.times import EPOCH

# Smaller than a real installation's, which makes each price noisier and the plan quicker.
SAMPLE_SIZE = 600


class Fixed:
    def __init__(self, urls: Sequence[tuple[str, Limits]], rotation: RotationSettings) -> None:
        """Each URL has its route and its limits, and is known by its place here."""
        self._urls = urls
        self._rotation = rotation

    def visited(self, url: int, at: float) -> None:
        pass

    def upkeep(self, now: float) -> None:
        pass

    def rendered(self, url: int, now: float, has_changed: bool) -> float:
        """Returns the cadence."""
        return self._urls[url][1].base


class Ladder(Fixed):
    def __init__(self, urls: Sequence[tuple[str, Limits]], rotation: RotationSettings) -> None:
        super().__init__(urls, rotation)
        self._slice_s = rotation.demand_slice.total_seconds()
        self._last_slices = [-1.0] * len(urls)
        self._slices = [deque[datetime](maxlen=rotation.demand_slices) for _ in urls]
        self._rungs: list[timedelta | None] = [None] * len(urls)

    def visited(self, url: int, at: float) -> None:
        if (start := at - at % self._slice_s) != self._last_slices[url]:
            self._last_slices[url] = start
            self._slices[url].appendleft(EPOCH + timedelta(seconds=start))

    def rendered(self, url: int, now: float, has_changed: bool) -> float:
        limits = self._urls[url][1]
        rung, _ = next_rung(
            self._rungs[url],
            timedelta(seconds=limits.base),
            timedelta(seconds=limits.fastest),
            Visits(EPOCH, self._slices[url]),
            self._rotation,
            EPOCH + timedelta(seconds=now),
        )
        self._rungs[url] = rung
        return rung.total_seconds()


class Adaptive(Fixed):
    def __init__(self, urls: Sequence[tuple[str, Limits]], rotation: RotationSettings) -> None:
        super().__init__(urls, rotation)
        self.is_in_force = True
        self.allocation: Allocation | None = None
        self.histories: list[History | None] = [None] * len(urls)
        self._unit = rotation.default_interval.total_seconds()
        self._requests = [(0.0, 0.0)] * len(urls)
        """Each URL's faded count, and when it was last added to."""
        self._sampler = Random(0)

    def visited(self, url: int, at: float) -> None:
        count, counted_at = self._requests[url]
        self._requests[url] = (faded(count, at - counted_at, self._unit) + 1, at)

    def upkeep(self, now: float) -> None:
        count = len(self._urls)
        sample = [
            self.evidence(url, now)
            for url in self._sampler.sample(range(count), min(count, SAMPLE_SIZE))
        ]
        self.allocation = set_price(
            sample, count, self.allocation, self._rotation, now, is_in_force=self.is_in_force
        )

    def rendered(self, url: int, now: float, has_changed: bool) -> float:
        history, allocation, unit = self.histories[url], self.allocation, self._unit
        if history:
            priors = allocation.priors_of(self._urls[url][0]) if allocation else first_priors(unit)
            burst = allocation.burst if allocation else None
            history = after_render(
                history, now, priors.change, unit, has_changed=has_changed, burst=burst
            )
        self.histories[url] = history or History(now, now)
        evidence = self.evidence(url, now)
        cadence, _ = cadence_for(evidence, allocation, unit, now, is_in_force=self.is_in_force)
        return cadence if self.is_in_force else evidence.limits.base

    def evidence(self, url: int, now: float) -> Evidence:
        count, counted_at = self._requests[url]
        requests = faded(count, now - counted_at, self._unit)
        return Evidence(
            *self._urls[url], self.histories[url], requests, demand_exposure(now, self._unit)
        )


SCHEDULERS = {"fixed": Fixed, "ladder": Ladder, "adaptive": Adaptive}

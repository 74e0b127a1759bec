"""What each mode would render and how stale it would be, worked out from the estimates."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from rota.domain.adaptive.allocation import Allocation, Evidence, Forecast, estimate_of
from rota.domain.adaptive.choice import Estimate, Limits, choose, stale_share
from rota.domain.adaptive.pricing import HOUR_S, solve_price
from rota.domain.settings.rotation import RotationSettings

BUDGET_SHARES = (0.25, 0.5, 0.75, 1, 1.5, 2)

Mix = list[tuple[float, float]]
"""The cadences that a URL moves among, each with its share of the time."""


def forecasts(
    sample: Sequence[Evidence], url_count: int, allocation: Allocation, rotation: RotationSettings
) -> dict[str, list[Forecast]]:
    """For the cadence alone, without changes and asks. Adaptive has a point for several budgets."""
    unit = rotation.default_interval.total_seconds()
    known = [
        (estimate, one.limits)
        for one in sample
        if (estimate := estimate_of(one, allocation.priors_of(one.route), unit))
    ]
    if not known:
        return {}

    def forecast(mix_of: Callable[[Estimate, Limits], Mix]) -> Forecast:
        renders = stale = 0.0
        for estimate, limits in known:
            for cadence, share in mix_of(estimate, limits):
                renders += share / cadence
                stale += share * estimate.demand * stale_share(estimate.change_rate, cadence)
        requests = sum(estimate.demand for estimate, _ in known)
        return Forecast(renders * HOUR_S * url_count / len(known), stale / requests)

    def at_price(price: float) -> Forecast:
        median = allocation.median_demand
        return forecast(lambda estimate, limits: [(choose(estimate, limits, price, median)[0], 1)])

    fixed = forecast(lambda _, limits: [(limits.base, 1)])
    prices = (
        solve_price(lambda price: at_price(price)[0], share * fixed.renders_per_hour, 0.05)
        for share in BUDGET_SHARES
    )
    return {
        "fixed": [fixed],
        "ladder": [forecast(lambda estimate, limits: _ladder(estimate.demand, limits, rotation))],
        "adaptive": sorted(set(map(at_price, prices))),
    }


def _ladder(demand: float, limits: Limits, rotation: RotationSettings) -> Mix:
    """Where its steps up and down balance. A window counts as visited for about a slice more."""
    rungs = (step.total_seconds() for step in rotation.ladder)
    steps = [*sorted({step for step in rungs if limits.fastest <= step < limits.base}), limits.base]
    slack = rotation.demand_slice.total_seconds()
    renders = [1.0]
    for faster, _ in reversed(list(pairwise(steps))):
        missed = max(1e-9, math.exp(-demand * (faster + slack)))
        renders.insert(0, renders[0] * (1 - missed) ** rotation.promote_windows / missed)
        renders = [count / max(renders) for count in renders]
    times = [count * step for count, step in zip(renders, steps, strict=True)]
    return [(step, time / sum(times)) for step, time in zip(steps, times, strict=True)]

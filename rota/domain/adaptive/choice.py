"""Chooses one URL's cadence at a given price of a render."""

import math
from bisect import bisect
from enum import StrEnum
from typing import NamedTuple

STEPS_PER_DOUBLING = 4
# A page that differs on this many renders in a row would differ however often it were rendered.
RESTLESS_STREAK = 12

# The best interval c has gain(d c) = price d / m, and gain only rises. So a table inverts it.
_PRODUCTS = [2 ** (step / 32) for step in range(-640, 128)]
_GAINS = [-math.expm1(-product) - product * math.exp(-product) for product in _PRODUCTS]


class Why(StrEnum):
    BEST = "the best use of the budget"
    NO_EVIDENCE = "no evidence yet, so the base interval"
    FASTEST = "as fast as adaptive_min or the route's demand_floor allows"
    SLOWEST = "as slow as adaptive_max allows"
    CEILING = "as slow as its render_interval allows"
    BUSY = "busy and changing often, so no slower than the base"
    RESTLESS = "it differs on every render, so no faster than the base"
    STARTING = "no faster than the base until slower pages have freed their renders"


class Limits(NamedTuple):
    base: float
    fastest: float
    slowest: float
    has_ceiling: bool = False


class Estimate(NamedTuple):
    change_rate: float
    demand: float
    is_restless: bool = False


def stale_share(change_rate: float, interval: float) -> float:
    """Of the time, for a page that is rendered at this interval."""
    product = change_rate * interval
    return 1 + math.expm1(-product) / product if product else 0


def best_interval(change_rate: float, demand: float, price: float) -> float:
    """The c that minimises demand x stale share + price / c. Infinite if no render pays."""
    place = bisect(_GAINS, price * change_rate / demand)
    return _PRODUCTS[place] / change_rate if place < len(_PRODUCTS) else math.inf


def choose(
    estimate: Estimate | None, limits: Limits, price: float, median_demand: float
) -> tuple[float, Why]:
    base, fastest, slowest, has_ceiling = limits
    if estimate is None:
        return base, Why.NO_EVIDENCE
    change_rate, demand, is_restless = estimate
    best = best_interval(change_rate, demand, price)
    if best > base and demand >= median_demand and change_rate * base > 1:
        return base, Why.BUSY
    if best < base and is_restless:
        return base, Why.RESTLESS
    if best >= slowest:
        return slowest, Why.CEILING if has_ceiling else Why.SLOWEST
    if best <= fastest:
        return fastest, Why.FASTEST
    # From a few steps around the base, which keeps the claims' score classes few.
    step = round(math.log2(best / base) * STEPS_PER_DOUBLING) / STEPS_PER_DOUBLING
    return min(slowest, max(fastest, base * 2**step)), Why.BEST

"""Plays a site's events to one scheduler, and scores the last quarter of the time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heapify, heapreplace

from cli.plan.schedulers import Fixed
from cli.plan.world import SimulatedPage

SCORED_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Score:
    renders: int
    stale_hit_share: float
    renders_by_step: list[int]
    """Over the whole time."""


def simulate(
    pages: Sequence[SimulatedPage],
    scheduler: Fixed,
    seconds: float,
    step_s: float,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Score:
    """Upkeep runs at each step, and the scheduler hears of visits no later than it needs them."""
    scored_from = seconds * (1 - SCORED_SHARE)
    visits = sorted((at, url) for url, page in enumerate(pages) for at in page.requests)
    due = [(page.phase * page.rates.limits.base, url) for url, page in enumerate(pages)]
    heapify(due)
    stale_from = [page.first_change_after(0) for page in pages]
    renders = stale_hits = heard = 0
    by_step: list[int] = []
    while (step_end := min(seconds, (len(by_step) + 1) * step_s)) > len(by_step) * step_s:
        by_step.append(0)
        while due[0][0] < step_end:
            now, url = due[0]
            while heard < len(visits) and visits[heard][0] < now:
                scheduler.visited(visits[heard][1], visits[heard][0])
                heard += 1
            if has_changed := stale_from[url] < now:
                stale_hits += pages[url].requests_between(max(stale_from[url], scored_from), now)
                stale_from[url] = pages[url].first_change_after(now)
            heapreplace(due, (now + scheduler.rendered(url, now, has_changed), url))
            renders += now >= scored_from
            by_step[-1] += 1
        scheduler.upkeep(step_end)
        on_progress(step_end / seconds)
    for page, since in zip(pages, stale_from, strict=True):
        stale_hits += page.requests_between(max(since, scored_from), seconds)
    requests = sum(page.requests_between(scored_from, seconds) for page in pages)
    return Score(renders, stale_hits / max(1, requests), by_step)

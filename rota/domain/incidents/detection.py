"""When bad results are an incident. It is judged on the latest results of a host and its routes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rota.domain.incidents.records import Cause, Incident
from rota.domain.scopes import Scope

BAD_PAGES = 10
"""Among twice as many latest results, these open an incident."""
# One or two pages may really be gone, however small the site.
FEWEST_BAD_PAGES = 3
BAD_IN_A_ROW = 3
SAMPLE_SIZE = 10
SAMPLE_INTERVAL = timedelta(minutes=10)
# Bad results that were too rare to open it are undone too, as in a gradual roll-out.
LOOK_BACK = timedelta(hours=1)

WHOLE_HOST = ""


@dataclass(frozen=True, slots=True)
class RecentResult:
    """It is stored, so only add defaulted fields."""

    page: int
    """A hash of the URL."""
    route: str
    at: datetime
    expires_at: datetime
    cause: Cause | None = None


@dataclass(frozen=True, slots=True)
class Window:
    """The latest results of pages that were good, oldest first, one for each URL."""

    host: str
    route: str
    results: tuple[RecentResult, ...]
    since: datetime
    """It has held a bad result ever since."""
    sampled_at: datetime | None = None

    @property
    def bad(self) -> list[RecentResult]:
        return [result for result in self.results if result.cause]

    @property
    def scope(self) -> Scope:
        return Scope(self.host, self.route or None)

    def as_of(self, now: datetime) -> "Window":
        return replace(self, results=tuple(one for one in self.results if one.expires_at > now))

    def with_result(self, result: RecentResult) -> "Window":
        before = self.as_of(result.at)
        others = [one for one in before.results if one.page != result.page]
        since = self.since if before.bad else result.at
        return replace(self, results=(*others, result)[-2 * BAD_PAGES :], since=since)


@dataclass(frozen=True, slots=True)
class Detection:
    scope: Scope
    began_at: datetime
    threshold: int
    causes: Counter[Cause]


def threshold_for(good_pages: int) -> int:
    """Most of a small site is enough."""
    return min(BAD_PAGES, max(FEWEST_BAD_PAGES, good_pages // 2 + 1))


def detect(
    of_host: Window, of_route: Window | None, good_pages: int, now: datetime
) -> Detection | None:
    """`good_pages` is how many the host had before these results. A site may have no routes."""
    for window, threshold in ((of_host, threshold_for(good_pages)), (of_route, BAD_PAGES)):
        if window and (bad := _bad_run(window.results, threshold)):
            causes = Counter(result.cause for result in bad if result.cause)
            routes = {result.route for result in bad}
            route = routes.pop() if of_route and len(routes) == 1 else None
            began_at = min(bad[0].at, max(window.since, now - LOOK_BACK))
            return Detection(Scope(window.host, route), began_at, threshold, causes)
    return None


def has_spread(incident: Incident, outside: Window) -> bool:
    """Whether a route's incident is the whole host's, given the results of its other routes.

    The busiest route shows a fault first. A route of one page could never open its own incident.
    """
    alike = [result for result in outside.bad if result.cause in incident.causes]
    return bool(alike) and 2 * len(alike) >= len(outside.results)


def wants_sample(window: Window, now: datetime) -> bool:
    """On a daily cadence, the results that would settle the matter are hours away."""
    latest = window.results[-BAD_IN_A_ROW:]
    is_too_soon = window.sampled_at is not None and now - window.sampled_at < SAMPLE_INTERVAL
    return sum(bool(result.cause) for result in latest) == BAD_IN_A_ROW and not is_too_soon


def is_fine_without(window: Window | None, page: int) -> bool:
    others = [result for result in window.results if result.page != page] if window else []
    return 2 * sum(bool(result.cause) for result in others) < max(1, len(others))


def _bad_run(results: Sequence[RecentResult], threshold: int) -> list[RecentResult]:
    bad = [result for result in results[-2 * threshold :] if result.cause]
    return bad if len(bad) >= threshold else []

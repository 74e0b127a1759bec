"""Withholds many pages at once, by comparison: no page or schedule is rewritten."""

from datetime import datetime

from rota.domain.records import Phase, UrlState
from rota.domain.rotation.admission import spread_delay
from rota.domain.rotation.requests import bring_forward
from rota.domain.routes import route_name
from rota.domain.settings import Settings
from rota.domain.settings.urls import Route

ALL_PAGES = "all"
MAX_SCOPES = 16
HEALING = "invalidated and visited: brought forward"


def scope_of(route: Route) -> str:
    return f"route:{route_name(route)}"


def scopes_over(route: Route) -> list[str]:
    return [ALL_PAGES, scope_of(route)]


def known_scopes(settings: Settings) -> list[str]:
    return [ALL_PAGES, *(scope_of(route) for route in settings.routes if route.mode == "prerender")]


def heal(state: UrlState, epoch: datetime, settings: Settings, now: datetime) -> UrlState | str:
    """Bring a visited page's render forward. Returns the new state, or why not."""
    target, job = state.target, state.job
    if target is None or job is None:
        return "no_target"
    if job.granted_at:
        return "leased"
    has_tried = job.last_result_at is not None and job.last_result_at > epoch
    if target.strikes > settings.rotation.fast_retries or has_tried:
        return "unhealable"
    # A render that ends before the epoch would be withheld too.
    due_at = max(now, epoch) + spread_delay(state.url, settings.invalidation.heal_window)
    if job.wake_at is None or job.wait is Phase.FAST_LANE or due_at >= job.wake_at:
        return "not_sooner"
    return state.with_job(bring_forward(job, due_at, HEALING))

"""How long a page lasts before its next render. Resolved anew at every decision."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.domain.records import UrlState
from rota.domain.rotation.demand import has_history
from rota.domain.rotation.ladder import next_rung
from rota.domain.routes import DEFAULT_ROUTE
from rota.domain.settings import Settings
from rota.domain.settings.urls import Route
from rota.domain.urls import locate


@dataclass(frozen=True, slots=True)
class Pace:
    cadence: timedelta
    moved_rung: timedelta | None = None
    """Saved only if the result is a full success."""


def base_interval(url: str, own_interval: timedelta | None, settings: Settings) -> timedelta:
    """The route's interval, else the target's own, else the default."""
    route_interval = _route_of(url, settings).render_interval
    return route_interval or own_interval or settings.rotation.default_interval


def cadence_of(state: UrlState, settings: Settings) -> timedelta:
    base = _base_of(state, settings)
    rung = state.target.rung if state.target else None
    rotation = settings.rotation
    if rung is None or rotation.cadence_mode != "ladder" or rotation.cadence_dry_run:
        return base
    return min(base, max(rung, _floor_of(state, settings)))


def pace_after_render(state: UrlState, settings: Settings, now: datetime) -> Pace:
    """The cadence for pages that are being stored. Under `ladder` it may move one step."""
    base, rotation = _base_of(state, settings), settings.rotation
    if not (
        state.target and rotation.cadence_mode == "ladder" and has_history(state.visits, rotation)
    ):
        return Pace(base)
    floor = _floor_of(state, settings)
    step, has_moved = next_rung(state.target.rung, base, floor, state.visits, rotation, now)
    return Pace(base if rotation.cadence_dry_run else step, step if has_moved else None)


def _base_of(state: UrlState, settings: Settings) -> timedelta:
    own_interval = state.target.own_interval if state.target else None
    return base_interval(state.url, own_interval, settings)


def _floor_of(state: UrlState, settings: Settings) -> timedelta:
    return _route_of(state.url, settings).demand_floor or timedelta(0)


def _route_of(url: str, settings: Settings) -> Route:
    return locate(url, settings).route if settings.routes else DEFAULT_ROUTE

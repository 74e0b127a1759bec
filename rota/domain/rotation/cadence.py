"""How long a page lasts before its next render."""

from datetime import timedelta

from rota.domain.records import UrlState
from rota.domain.settings import Settings
from rota.domain.urls import locate


def base_interval(url: str, own_interval: timedelta | None, settings: Settings) -> timedelta:
    """The route's interval, else the target's own, else the default."""
    route_interval = locate(url, settings).route.render_interval if settings.routes else None
    return route_interval or own_interval or settings.rotation.default_interval


def cadence_of(state: UrlState, settings: Settings) -> timedelta:
    own_interval = state.target.render_interval if state.target else None
    return base_interval(state.url, own_interval, settings)

"""The route and the states under which an operator finds a rotation."""

from rota.domain.messages import Facets
from rota.domain.records import Phase, StrikeKind, TargetState, UrlState
from rota.domain.routes import route_name
from rota.domain.settings import Settings
from rota.domain.text import one_line
from rota.domain.urls import BadUrlError, locate

# What Temporal can store of a keyword.
MAX_ROUTE_CHARS = 255


def route_facet(url: str, settings: Settings) -> str | None:
    try:
        return one_line(route_name(locate(url, settings).route), MAX_ROUTE_CHARS)
    except BadUrlError:
        return None


def facets_of(state: UrlState, settings: Settings) -> Facets:
    """Each state lasts through the render that may end it, so an offer never changes one."""
    target, job = state.target, state.job
    holds = {
        "backoff": _is_backing_off(state, settings),
        "changed": job and job.changed_at,
        "suppressed": target and target.state is TargetState.SUPPRESSED,
    }
    return Facets(route_facet(state.url, settings), [name for name in holds if holds[name]])


def _is_backing_off(state: UrlState, settings: Settings) -> bool:
    if state.job and state.job.wait is Phase.BACKOFF:
        return True
    target = state.target
    return (
        target is not None
        and target.strike_kind is StrikeKind.FAILURE
        and target.strikes > settings.rotation.fast_retries
    )

"""Holds: what keeps the jobs of a part of the site from the fleet, while their timers go on."""

from collections.abc import Iterable
from dataclasses import dataclass

from rota.domain.scopes import Scope, host_of
from rota.domain.settings import Settings


@dataclass(frozen=True, slots=True)
class Hold:
    """An active incident, or a paused part of the site."""

    name: str
    """What `Job.held_by` says."""
    scope: Scope | None
    """None if it keeps only the jobs that are marked with its name."""
    allows_trials: bool


class Holds:
    """The holds that are active now."""

    def __init__(self, holds: Iterable[Hold] = ()) -> None:
        self.names: set[str] = set()
        self._by_host: dict[str | None, list[tuple[Hold, Scope]]] = {}
        for hold in holds:
            self.names.add(hold.name)
            if scope := hold.scope:
                host = host_of(scope.url) if scope.url else scope.host
                self._by_host.setdefault(host, []).append((hold, scope))

    @property
    def hosts(self) -> set[str]:
        """Those that a hold names. One on a route of every host names none."""
        return {host for host in self._by_host if host}

    def over(self, url: str, settings: Settings, *, is_trial: bool) -> str | None:
        """The name of the first hold that keeps this URL's job, if any does."""
        for hold, scope in self._by_host.get(host_of(url), []) + self._by_host.get(None, []):
            if not (is_trial and hold.allows_trials) and scope.covers(url, settings):
                return hold.name
        return None

"""Which due jobs a claim grants: the best by score that no hold or host limit keeps back."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from rota.domain.holds import Holds
from rota.domain.host_limits import IDLE, HostLimit, HostLoad, room
from rota.domain.rotation.score import best_first
from rota.domain.scopes import host_of
from rota.domain.settings import Settings


class Candidate(NamedTuple):
    """The part of a claimable job's row that a claim decides on."""

    id: str
    url: str
    score_class: int
    due_at: datetime
    cadence: timedelta
    listed: bool
    changed_at: datetime | None
    demand_period: timedelta | None
    urgent_at: datetime | None
    held_by: str | None
    is_trial: bool


@dataclass(slots=True)
class Choice:
    """What a claim does with its candidates."""

    granted: list[Candidate] = field(default_factory=list)
    to_hold: list[Candidate] = field(default_factory=list)
    """Under a hold, and not yet marked so."""
    has_met_held: bool = False
    limits_met: set[HostLimit] = field(default_factory=set)

    @property
    def has_skipped(self) -> bool:
        """If so, jobs that were no candidates may deserve a grant."""
        return bool(self.has_met_held or self.to_hold or self.limits_met)


def choose(
    candidates: Iterable[Candidate],
    limit: int,
    holds: Holds,
    loads: Mapping[str, HostLoad],
    settings: Settings,
    now: datetime,
) -> Choice:
    choice, taken = Choice(), Counter[str]()
    room_of = cache(lambda host: room(loads.get(host, IDLE), settings.host_limits, now))
    for job in best_first(candidates, settings.rotation, now):
        if len(choice.granted) == limit:
            break
        places, host_limit = room_of(host := host_of(job.url))
        if job.held_by in holds.names:
            choice.has_met_held = True
        elif holds.over(job.url, settings, is_trial=job.is_trial):
            choice.to_hold.append(job)
        elif taken[host] >= places:
            choice.limits_met.add(host_limit)
        else:
            taken[host] += 1
            choice.granted.append(job)
    return choice

"""Which due jobs a claim may grant: the best by score, less those under a hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from rota.domain.holds import Holds
from rota.domain.rotation.score import best_first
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
    has_skipped: bool = False
    """If so, jobs that were no candidates may deserve a grant."""


def choose(
    candidates: Iterable[Candidate], limit: int, holds: Holds, settings: Settings, now: datetime
) -> Choice:
    choice = Choice()
    for job in best_first(candidates, settings.rotation, now):
        if len(choice.granted) == limit:
            break
        if job.held_by in holds.names:
            choice.has_skipped = True
        elif holds.over(job.url, settings, is_trial=job.is_trial):
            choice.has_skipped = True
            choice.to_hold.append(job)
        else:
            choice.granted.append(job)
    return choice

"""Which due job a renderer gets first."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Protocol, TypeVar

from rota.domain.settings.rotation import RotationSettings


class Scorable(Protocol):
    """A job, or the part of its row that the score needs."""

    @property
    def id(self) -> str: ...
    @property
    def due_at(self) -> datetime: ...
    @property
    def cadence(self) -> timedelta: ...
    @property
    def listed(self) -> bool: ...
    @property
    def changed_at(self) -> datetime | None: ...
    @property
    def demand_period(self) -> timedelta | None: ...
    @property
    def urgent_at(self) -> datetime | None: ...


Ranked = TypeVar("Ranked", bound=Scorable)


def score(job: Scorable, rotation: RotationSettings, now: datetime) -> float:
    """Lateness in cycles, plus a head start so that a request does not queue behind every job.

    A changed page is not being served, so its lateness is counted in missed crawler visits.
    """
    cycle, head_start = job.cadence, 0.0
    if job.changed_at:
        head_start = rotation.changed_head_start
        if job.demand_period and rotation.changed_demand:
            cycle = job.demand_period
    elif job.urgent_at:
        head_start = rotation.urgent_head_start
    boost = rotation.sitemap_boost if job.listed else 1
    return (now - job.due_at) / cycle * boost + head_start * rotation.sitemap_boost


def best_first(jobs: Iterable[Ranked], rotation: RotationSettings, now: datetime) -> list[Ranked]:
    return sorted(jobs, key=lambda job: (-score(job, rotation, now), job.due_at, job.id))

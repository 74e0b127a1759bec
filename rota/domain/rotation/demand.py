"""How often crawlers ask for a URL. Visits are kept as yes or no per slice of time."""

from datetime import datetime, timedelta
from typing import TypeGuard

from rota.domain.records import Visits
from rota.domain.settings.rotation import RotationSettings
from rota.domain.times import EPOCH


def slice_start(instant: datetime, rotation: RotationSettings) -> datetime:
    return instant - (instant - EPOCH) % rotation.demand_slice


def oldest_kept_slice(now: datetime, rotation: RotationSettings) -> datetime:
    return slice_start(now, rotation) - (rotation.demand_slices - 1) * rotation.demand_slice


def has_history(visits: Visits | None, rotation: RotationSettings) -> TypeGuard[Visits]:
    return visits is not None and rotation.demand_enabled


def was_visited(
    visits: Visits, start: datetime, end: datetime, rotation: RotationSettings, now: datetime
) -> bool:
    """A window counts as visited if any slice that it touches is."""
    first = max(slice_start(start, rotation), oldest_kept_slice(now, rotation))
    return any(first <= visited <= end for visited in visits.slices)


def demand_period(
    visits: Visits | None, rotation: RotationSettings, now: datetime
) -> timedelta | None:
    """The recorded span over the visited slices: about how long a URL waits for a crawler."""
    if not has_history(visits, rotation):
        return None
    first = max(slice_start(visits.recorded_since, rotation), oldest_kept_slice(now, rotation))
    span = max(slice_start(now, rotation) - first, timedelta(0)) + rotation.demand_slice
    return span / max(1, sum(visited >= first for visited in visits.slices))

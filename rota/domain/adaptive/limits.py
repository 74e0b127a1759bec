"""The range within which adaptive cadence may move a URL."""

from datetime import timedelta

from rota.domain.adaptive.choice import Limits
from rota.domain.settings.rotation import RotationSettings


def limits_of(
    base: timedelta, floor: timedelta | None, rotation: RotationSettings, *, is_ceiling: bool
) -> Limits:
    """The base is always within them, so a budget of what `fixed` spends can always be met."""
    fastest = min(base, max(rotation.adaptive_min, floor or timedelta(0)))
    slowest = base if is_ceiling else max(base, rotation.adaptive_max)
    return Limits(
        base.total_seconds(), fastest.total_seconds(), slowest.total_seconds(), is_ceiling
    )

"""How long a URL waits after a failed render."""

from datetime import timedelta

from rota.domain.settings.rotation import RotationSettings
from rota.domain.times import MILLISECOND, to_ms

# Past these, every wait is at its cap already; they only keep the arithmetic finite.
_MAX_GROWTH_STEPS = 90
_MAX_DOUBLINGS = 30


def backoff_wait(
    strikes: int, cadence: timedelta, rotation: RotationSettings, *, listed: bool, changed: bool
) -> timedelta:
    """Grows from the cadence with each strike past the fast lane.

    With the defaults, a listed daily page waits 1, 2, 4, then 7 days. A changed page waits 20
    minutes, then 40, and so on, because it is not being served meanwhile.
    """
    steps = max(0, strikes - rotation.fast_retries - 1)
    penalty = 1 if listed or not steps else rotation.unlisted_penalty
    grown_ms = to_ms(cadence) * rotation.backoff_factor ** min(steps, _MAX_GROWTH_STEPS) * penalty
    wait_ms = max(to_ms(cadence), min(grown_ms, to_ms(rotation.max_backoff)))
    if changed:
        wait_ms = min(wait_ms, to_ms(rotation.lease_time) << min(_MAX_DOUBLINGS, steps + 1))
    return round(wait_ms) * MILLISECOND

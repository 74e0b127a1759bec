"""The demand ladder: a page that crawlers keep visiting renders more often, a step at a time."""

from datetime import datetime, timedelta

from rota.domain.records import Visits
from rota.domain.rotation.demand import was_visited
from rota.domain.settings.rotation import RotationSettings


def next_rung(
    rung: timedelta | None,
    base: timedelta,
    floor: timedelta,
    visits: Visits,
    rotation: RotationSettings,
    now: datetime,
) -> tuple[timedelta, bool]:
    """The step to use, and whether that is a move."""
    steps = [*sorted({step for step in rotation.ladder if floor <= step < base}), base]
    # `min` takes the first of equals, so a tie goes to the faster step.
    place = min(range(len(steps)), key=lambda index: abs(steps[index] - (rung or base)))

    def all_visited(window: timedelta, count: int) -> bool:
        ends = (now - back * window for back in range(count))
        return all(was_visited(visits, end - window, end, rotation, now) for end in ends)

    if place > 0 and all_visited(steps[place - 1], rotation.promote_windows):
        return steps[place - 1], True
    if place < len(steps) - 1 and not all_visited(steps[place], 1):
        return steps[place + 1], True
    return steps[place], False

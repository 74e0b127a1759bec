"""Notices a page that lost content. It only reports: storing and scheduling never depend on it."""

from collections.abc import Mapping

from rota.domain.records import Expectation
from rota.domain.settings.rotation import RotationSettings


def compare_counts(
    expected: Expectation | None, learned: Mapping[str, float], rotation: RotationSettings
) -> tuple[Expectation, list[str]]:
    """The next expectation, and the names that fell short of this one."""
    old, short = expected["counts"] if expected else {}, short_of(expected, learned, rotation)
    streak = expected["streak"] + 1 if expected and short else 0
    # A shortfall that lasts is how the page now is.
    if not streak or streak >= rotation.rebaseline_after:
        return Expectation(counts=dict(learned), streak=0), []
    return Expectation(counts=old, streak=streak), short


def short_of(
    expected: Expectation | None, learned: Mapping[str, float], rotation: RotationSettings
) -> list[str]:
    old, kept_share = expected["counts"] if expected else {}, 1 - rotation.readiness_tolerance
    return [
        name
        for name, count in learned.items()
        if old.get(name, 0) > 0 and count < old[name] * kept_share
    ]

"""Disarms a badly mapped field, which would otherwise render a whole site again for ever."""

from dataclasses import dataclass

from rota.domain.settings.probe import GuardSettings

HALVE_AT_TIMES_MINIMUM = 10


@dataclass(frozen=True, slots=True)
class Guard:
    key: str
    witnessed: int = 0
    disagreed: int = 0
    is_disarmed: bool = False

    def after(self, agrees: bool, guard: GuardSettings) -> "Guard":
        """Counts a comparison of a page with a baseline that it ought to agree with."""
        witnessed, disagreed = self.witnessed + 1, self.disagreed + (not agrees)
        is_bad = witnessed >= guard.min_witnessed and disagreed / witnessed >= guard.threshold
        if witnessed >= HALVE_AT_TIMES_MINIMUM * guard.min_witnessed:
            witnessed, disagreed = witnessed // 2, disagreed // 2
        return Guard(self.key, witnessed, disagreed, self.is_disarmed or (is_bad and disagreed > 0))

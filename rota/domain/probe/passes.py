"""A sweep's or a canary's state between two steps. It is stored, so only add defaulted fields."""

from collections import Counter
from datetime import datetime, timedelta
from enum import StrEnum

from pydantic import BaseModel

from rota.domain.probe.judging import Outcome
from rota.domain.settings.probe import ProbeSettings

MAX_FAILED_ACTIONS = 1000


class Cause(StrEnum):
    MANUAL = "manual"
    SCHEDULE = "schedule"
    ANCHOR = "anchor"
    RESEED = "reseed"


class FailedAction(BaseModel):
    url: str
    signature: str
    observed_at: datetime


class CanaryVerdict(BaseModel):
    rule: str
    changed: int
    compared: int
    is_tripped: bool
    is_invalidated: bool = False
    reason: str | None = None
    """Why a trip was only reported."""


class Lags(BaseModel):
    """Upper bounds on how long a change went unseen, in seconds."""

    this_pass: float
    previous_pass: float | None


class PassCounts(BaseModel):
    cause: Cause = Cause.MANUAL
    dry_run: bool = False
    anchor_at: datetime | None = None
    cursor: str = ""
    urls: int = 0
    """Those that a rule covers, up to the cursor."""
    expected_urls: int | None = None
    rules: dict[str, dict[str, int]] = {}
    """Each rule's outcomes and events."""
    last_failure: str | None = None
    worst_lags: Lags | None = None
    verdicts: list[CanaryVerdict] = []

    @property
    def totals(self) -> Counter[str]:
        return sum(map(Counter, self.rules.values()), Counter[str]())

    @property
    def probed(self) -> int:
        totals = self.totals
        return sum(totals[outcome] for outcome in Outcome)


class Pass(PassCounts):
    previous_started_at: datetime | None = None
    not_before: datetime | None = None
    distress: int = 0
    """Push-backs since the last success."""
    failed_actions: list[FailedAction] = []
    latest_statuses: list[bool] = []
    """Which of the last few probes were status changes."""
    status_changes: dict[str, int] = {}
    """How many of each rule's `changed` were."""

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in sorted(self.totals.items()))
        return f"{self.cause}{', dry run' if self.dry_run else ''}: {counts or 'no URL yet'}"

    def count(self, rule: str, name: str) -> None:
        counts = self.rules.setdefault(rule, {})
        counts[name] = counts.get(name, 0) + 1

    def is_live(self, probe: ProbeSettings) -> bool:
        return not (self.dry_run or probe.dry_run)

    def writes_baselines(self, probe: ProbeSettings) -> bool:
        """A dry pass on a live system must leave its changes for the next live one to find."""
        return probe.dry_run or not self.dry_run

    def lags(self, started_at: datetime, now: datetime) -> Lags:
        previous = self.previous_started_at
        return Lags(
            this_pass=(now - (self.anchor_at or started_at)).total_seconds(),
            previous_pass=previous and (now - previous).total_seconds(),
        )

    def paced_rate(self, started_at: datetime, probe: ProbeSettings, now: datetime) -> float | None:
        """The rate that ends the sweep on time. None if it has no time to keep to."""
        if self.cause is Cause.ANCHOR and self.anchor_at and probe.anchor_window:
            deadline = self.anchor_at + probe.anchor_window
        elif self.cause is Cause.SCHEDULE and probe.mode == "continuous":
            deadline = started_at + probe.cycle_target
        else:
            return None
        left = (self.expected_urls or 0) - self.urls
        if left <= 0:
            return None
        return left / max(deadline - now, timedelta(microseconds=1)).total_seconds()

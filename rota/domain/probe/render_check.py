"""A render that disagrees with the baseline. Either may be the outdated one, so Rota asks again."""

from datetime import datetime, timedelta
from enum import StrEnum

from rota.domain.probe.clock import latest_anchor
from rota.domain.probe.comparisons import compare
from rota.domain.probe.records import ProbeState
from rota.domain.probe.signatures import slots_of
from rota.domain.settings.probe import ProbeSettings
from rota.domain.settings.probe_rules import ProbeRule

MAX_WAITING = 256
MAX_WAIT = timedelta(minutes=1)


class RenderCheck(StrEnum):
    BOUNDED = "bounded"
    UNTRUSTED = "untrusted"
    DRY_RUN = "dry_run"
    SHED = "shed"
    RECHECKED = "rechecked"
    RECHECK_FAILED = "recheck_failed"
    SUPERSEDED = "superseded"
    RECHECK_INCONCLUSIVE = "recheck_inconclusive"
    CLEARED = "cleared"
    CONFIRMED = "confirmed"
    ERROR = "error"


def disagrees_with_baseline(rule: ProbeRule, state: ProbeState) -> bool:
    return (
        state.signature is not None
        and state.rule_fingerprint == rule.fingerprint
        and compare(rule.page_check, slots_of(state.signature), state.record).pair is False
    )


def begin_check(
    state: ProbeState,
    invalidated_at: datetime | None,
    waiting: int,
    probe: ProbeSettings,
    now: datetime,
) -> RenderCheck:
    assert state.written_at is not None
    if state.is_reprobed:
        return RenderCheck.BOUNDED
    seen_at = max(state.written_at, state.observed_at or state.written_at)
    if (invalidated_at and state.written_at < invalidated_at) or (
        probe.mode == "anchored" and seen_at < latest_anchor(probe, now)
    ):
        return RenderCheck.UNTRUSTED
    if probe.dry_run:
        return RenderCheck.DRY_RUN
    return RenderCheck.SHED if waiting >= MAX_WAITING else RenderCheck.RECHECKED


def end_check(
    rule: ProbeRule, signature: str | None, state: ProbeState, record_at: datetime
) -> RenderCheck:
    """`record_at` is that of the page record that called for the re-probe."""
    slots = slots_of(signature) if signature else None
    if slots is None:
        return RenderCheck.RECHECK_FAILED
    if state.record_at != record_at:
        return RenderCheck.SUPERSEDED
    agrees = compare(rule.page_check, slots, state.record).pair
    if agrees is None:
        return RenderCheck.RECHECK_INCONCLUSIVE
    return RenderCheck.CLEARED if agrees else RenderCheck.CONFIRMED

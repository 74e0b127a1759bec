"""A script redirect that ended on a real page: its render is kept, under the page's own URL."""

from rota.domain.events import Decision, EventKind, StagedVariant
from rota.domain.freshness import is_wrong
from rota.domain.rotation.attempt import Attempt
from rota.domain.rotation.cadence import Pace, cadence_of
from rota.domain.rotation.success import clear_record, store_pages, succeed


def refile(attempt: Attempt, destination: str, variants: list[StagedVariant]) -> Decision:
    """The source's side. Its other variants are dropped, failed ones too, with no retry."""
    handover = attempt.hand_over(destination, EventKind.REFILE, *variants)
    return attempt.retire(f"script redirect to {destination}: refiled there, and retired", handover)


def receive_refile(attempt: Attempt, summary: str) -> Decision:
    """The destination's side. No target is created for it."""
    changed_at = attempt.state.last_change_at
    if changed_at and changed_at > attempt.result.began_at:
        return Decision(attempt.state, f"{summary}: superseded by a change")
    pace = Pace(cadence_of(attempt.state, attempt.settings))
    state, note = store_pages(attempt, attempt.result.variants, pace.cadence)
    if state.pages == attempt.state.pages:
        return Decision(state, f"{summary}: a later render is stored already")
    summary = f"{summary}, {attempt.result.summary}{note}"
    attempt = attempt.with_state(state)
    if state.target is None or state.job is None:
        return Decision(state, summary)
    pages = [state.pages[d] for d in attempt.settings.urls.default_devices if d in state.pages]
    # The job stays as it is if a renderer has it, or if another device's page still needs it.
    if state.job.granted_at or any(is_wrong(page, changed_at) for page in pages):
        return Decision(state.with_target(clear_record(attempt, state.target)), summary)
    return succeed(attempt, pace, summary, min((page.expires_at for page in pages), default=None))

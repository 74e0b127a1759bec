"""A script redirect that ended on a real page: its render is kept, under the page's own URL."""

from datetime import datetime

from rota.domain.events import Decision, EventKind, StagedVariant
from rota.domain.freshness import is_wrong
from rota.domain.records import Job, Page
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
    target = attempt.state.target
    if target and target.suppressed_at and target.suppressed_at > attempt.result.began_at:
        return Decision(attempt.state, f"{summary}: suppressed since the render began")
    pace = Pace(cadence_of(attempt.state, attempt.settings))
    state, note = store_pages(attempt, attempt.result.variants, pace.cadence)
    if state.pages == attempt.state.pages:
        return Decision(state, f"{summary}: a later render is stored already")
    summary = f"{summary}, {attempt.result.summary}{note}"
    attempt = attempt.with_state(state)
    if state.target is None or state.job is None:
        return Decision(state, summary)
    job = state.job
    pages = [state.pages.get(device) for device in attempt.settings.urls.default_devices]
    # The job stays as it is if a renderer has it, or if another device's page still needs it.
    if job.granted_at or not all(_answers_requests(page, job, changed_at) for page in pages):
        return Decision(state.with_target(clear_record(attempt, state.target)), summary)
    due_by = min(page.expires_at if page else job.due_at for page in pages)
    return succeed(attempt, pace, summary, due_by)


def _answers_requests(page: Page | None, job: Job, changed_at: datetime | None) -> bool:
    if page is None:
        return not (job.changed_at or job.urgent_at)
    is_before_request = job.requested_at is not None and page.granted_at < job.requested_at
    return not (is_before_request or is_wrong(page, changed_at))

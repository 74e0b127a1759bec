"""Decides what a render result means for its URL. The first step that fits decides."""

from dataclasses import replace
from datetime import datetime

from rota.domain.events import AcceptedResult, Decision
from rota.domain.fleet.wire import Outcome
from rota.domain.keys import is_keyable
from rota.domain.records import Phase, UrlState
from rota.domain.rotation.attempt import Attempt
from rota.domain.rotation.cadence import Pace, cadence_of, pace_after_render
from rota.domain.rotation.fence import awaits
from rota.domain.rotation.redirects import redirect
from rota.domain.rotation.refile import refile
from rota.domain.rotation.retries import fail
from rota.domain.rotation.success import store_pages, succeed
from rota.domain.rotation.suppression import suppress
from rota.domain.rotation.variants import destination_of, failures_in, has_left, is_origin_trouble
from rota.domain.settings import Settings


def apply_result(
    state: UrlState, result: AcceptedResult, settings: Settings, now: datetime
) -> Decision:
    job = state.jobs.get(result.job_id)
    if not awaits(job, result):
        return Decision(state, "result dropped: its job was retired", is_superseded=True)
    job = replace(job, misses=0, cadence=cadence_of(state, settings))
    attempt = Attempt(state, job, result, settings, now)
    if not is_keyable(state.url):
        return attempt.retire("retired: the URL is too long")
    if job.changed_at and job.changed_at > result.began_at:
        summary = "superseded: the page changed during the render"
        return replace(attempt.wait(job, Phase.CADENCE, now, summary), is_superseded=True)
    return (
        _follow_redirect(attempt) or _heed_verdict(attempt) or _refile(attempt) or _store(attempt)
    )


def _follow_redirect(attempt: Attempt) -> Decision | None:
    for variant in attempt.result.variants:
        if variant.outcome == Outcome.REDIRECTED and (
            destination := destination_of(variant, attempt.state.url, attempt.settings)
        ):
            return redirect(attempt, variant, destination)
    return None


def _heed_verdict(attempt: Attempt) -> Decision | None:
    for variant in attempt.result.variants:
        if variant.outcome == Outcome.NON_INDEXABLE and not is_origin_trouble(variant):
            return suppress(attempt, variant, variant.summary)
    return None


def _refile(attempt: Attempt) -> Decision | None:
    moved = [
        (destination.url, variant)
        for variant in attempt.result.variants
        if variant.outcome == Outcome.RENDERED
        and (destination := destination_of(variant, attempt.state.url, attempt.settings))
        and not destination.refusal
    ]
    if not moved:
        return None
    first_url = moved[0][0]
    return refile(attempt, first_url, [variant for url, variant in moved if url == first_url])


def _store(attempt: Attempt) -> Decision:
    state, result, settings = attempt.state, attempt.result, attempt.settings
    assert attempt.job is not None
    if attempt.is_one_off:
        pace = Pace(attempt.job.cadence)
    else:
        pace = pace_after_render(state, settings, attempt.now)
    # A body from a page that Rota may not cache is dropped, but it is no failure.
    rendered = [
        variant
        for variant in result.variants
        if variant.outcome == Outcome.RENDERED and not has_left(variant, state.url, settings)
    ]
    state, note = store_pages(attempt, rendered, pace.cadence)
    attempt = attempt.with_state(state)
    if failures := failures_in(result):
        return fail(attempt, failures)
    return succeed(attempt, pace, result.summary + note)

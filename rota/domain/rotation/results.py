"""Decides what a render result means for its URL."""

from dataclasses import replace
from datetime import datetime, timedelta

from rota.domain.events import AcceptedResult, StagedVariant
from rota.domain.fleet.wire import Outcome
from rota.domain.records import Decision, Job, Page, Phase, StrikeKind, Target, UrlState
from rota.domain.rotation.cadence import cadence_of
from rota.domain.rotation.retries import backoff_wait
from rota.domain.rotation.waits import start_wait
from rota.domain.settings import Settings


def apply_result(
    state: UrlState, result: AcceptedResult, settings: Settings, now: datetime
) -> Decision:
    job = state.jobs.get(result.job_id)
    if job is None or not job.settling or job.granted_at != result.granted_at:
        return Decision(state, "result dropped: its job was retired")
    cadence = cadence_of(state, settings)
    job = replace(job, misses=0, cadence=cadence)
    if job.changed_at and job.changed_at > result.began_at:
        summary = "superseded: the page changed during the render"
        return Decision(state.with_job(start_wait(job, Phase.CADENCE, now, summary)), summary)

    posted = {variant.device_type for variant in result.variants}
    not_attempted = [
        StagedVariant(device_type=device, outcome=Outcome.ERROR, reason="not-attempted")
        for device in result.asked_devices
        if device not in posted
    ]
    failed = [variant for variant in (*result.variants, *not_attempted) if not _is_page(variant)]
    state = _store_pages(state, result, cadence)
    if state.target is None:
        return Decision(state.without_job(job), f"{result.summary}: one-off done")
    if failed:
        return _fail(state, state.target, job, failed[0], settings, now)
    return _succeed(state, state.target, job, result)


def _is_page(variant: StagedVariant) -> bool:
    return variant.outcome == Outcome.RENDERED and not variant.redirected_to


def _store_pages(state: UrlState, result: AcceptedResult, cadence: timedelta) -> UrlState:
    pages = dict(state.pages)
    for variant in reversed(result.variants):
        stored = state.pages.get(variant.device_type)
        is_later = stored is None or stored.granted_at <= result.began_at
        if _is_page(variant) and variant.body_id is not None and is_later:
            pages[variant.device_type] = Page(
                url=state.url,
                device=variant.device_type,
                status=variant.status_code or 200,
                headers=variant.headers,
                body_id=variant.body_id,
                is_indexable=variant.is_indexable,
                granted_at=result.began_at,
                rendered_at=result.rendered_at,
                expires_at=result.rendered_at + cadence,
            )
    return replace(state, pages=pages)


def _succeed(state: UrlState, target: Target, job: Job, result: AcceptedResult) -> Decision:
    state = replace(state, target=replace(target, strikes=0, strike_kind=None))
    job = replace(job, changed_at=None, listed=target.listed)
    if state.last_change_at and state.last_change_at > result.began_at:
        job = replace(job, urgent_at=state.last_change_at)
        summary = f"{result.summary}, but changed again meanwhile: still due"
    elif job.requested_at and job.requested_at > result.began_at:
        summary = f"{result.summary}, but asked for meanwhile: still due"
    else:
        job = replace(job, due_at=result.rendered_at + job.cadence, urgent_at=None)
        summary = f"{result.summary}: cadence"
    return Decision(state.with_job(start_wait(job, Phase.CADENCE, job.due_at, summary)), summary)


def _fail(
    state: UrlState,
    target: Target,
    job: Job,
    cause: StagedVariant,
    settings: Settings,
    now: datetime,
) -> Decision:
    assert job.granted_at is not None
    strikes = target.strikes + 1
    state = replace(state, target=replace(target, strikes=strikes, strike_kind=StrikeKind.FAILURE))
    if strikes <= settings.rotation.fast_retries:
        summary = f"{cause.summary}: fast lane, strike {strikes}"
        job = start_wait(
            job, Phase.FAST_LANE, job.granted_at + settings.rotation.lease_time, summary
        )
    else:
        summary = f"{cause.summary}: backoff, strike {strikes}"
        due_at = now + backoff_wait(
            strikes,
            job.cadence,
            settings.rotation,
            listed=target.listed,
            changed=bool(job.changed_at),
        )
        job = start_wait(
            replace(job, due_at=due_at, urgent_at=None), Phase.BACKOFF, due_at, summary
        )
    return Decision(state.with_job(job), summary)

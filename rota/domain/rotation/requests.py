"""Requests for a render now: a change says that the page is wrong, an ask only wants a new one."""

from dataclasses import replace
from datetime import datetime

from rota.domain.events import EventKind
from rota.domain.keys import cache_key
from rota.domain.records import Job, Phase, UrlState
from rota.domain.rotation.cadence import cadence_of
from rota.domain.rotation.demand import demand_period
from rota.domain.settings import Settings
from rota.domain.text import one_line
from rota.domain.urls import locate

MAX_SOURCE_CHARS = 80


def request_summary(kind: EventKind, source: str | None, at: str | None = None) -> str:
    summary = f"{kind} from {one_line(source, MAX_SOURCE_CHARS)}" if source else f"{kind} signal"
    return f"{summary}, dated {one_line(at, MAX_SOURCE_CHARS)}" if at else summary


def make_wrong(state: UrlState, now: datetime) -> UrlState:
    return replace(state, last_change_at=max(state.last_change_at or now, now))


def file_change(state: UrlState, summary: str, settings: Settings, now: datetime) -> UrlState:
    """Every page of the URL is wrong from now on, whether or not it has a job."""
    state = make_wrong(state, now)
    job = state.job
    if job is None:
        return state
    if job.changed_at is None:
        rotation = settings.rotation
        period = demand_period(state.visits, rotation, now) if rotation.changed_demand else None
        job = replace(job, changed_at=now, demand_period=period)
    return state.with_job(_due_now(job, summary, now))


def file_refresh(state: UrlState, summary: str, now: datetime) -> UrlState:
    """Due now, with no head start and no doubt cast on the pages."""
    return state.with_job(_due_now(state.job, summary, now)) if state.job else state


def file_bulk(state: UrlState, summary: str, now: datetime) -> UrlState:
    """A refresh that also expires the pages, so they serve for `swr_ttl` more at most."""
    pages = {
        device: replace(page, expires_at=min(page.expires_at, now))
        for device, page in state.pages.items()
    }
    return file_refresh(replace(state, pages=pages), summary, now)


def asked_job_id(url: str, device: str | None, settings: Settings) -> str:
    """A device that the URL's own job does not render gets a job to itself."""
    is_default = device is None or device in settings.urls.default_devices
    return url if is_default else cache_key(url, str(device))


def file_ask(
    state: UrlState, summary: str, settings: Settings, now: datetime, device: str | None = None
) -> UrlState:
    """An admissible URL that lacks the job gets a one-off."""
    job_id = asked_job_id(state.url, device, settings)
    job = state.jobs.get(job_id)
    if job is None:
        if locate(state.url, settings).refusal:
            return state
        job = Job(
            id=job_id,
            url=state.url,
            due_at=now,
            cadence=cadence_of(state, settings),
            reason=summary,
            listed=bool(state.target and state.target.listed),
            device=None if job_id == state.url else device,
            wait=Phase.CADENCE,
            wake_at=now,
        )
    return state.with_job(_due_now(replace(job, urgent_at=job.urgent_at or now), summary, now))


def _due_now(job: Job, summary: str, now: datetime) -> Job:
    job = replace(job, due_at=min(job.due_at, now), requested_at=now)
    # A lease, a hold-back and the fast lane all run their course.
    if job.wake_at is None or job.wait is Phase.FAST_LANE:
        return job
    return replace(job, wake_at=min(job.wake_at, now), reason=summary)

"""Requests for a render now: a change says that the page is wrong, an ask only wants a new one."""

from dataclasses import replace
from datetime import datetime

from rota.domain.events import EventKind
from rota.domain.records import Job, Phase, UrlState
from rota.domain.rotation.cadence import cadence_of
from rota.domain.settings import Settings
from rota.domain.text import one_line
from rota.domain.urls import locate

MAX_SOURCE_CHARS = 80


def request_summary(kind: EventKind, source: str | None, at: str | None = None) -> str:
    summary = f"{kind} from {one_line(source, MAX_SOURCE_CHARS)}" if source else f"{kind} signal"
    return f"{summary}, dated {one_line(at, MAX_SOURCE_CHARS)}" if at else summary


def file_change(state: UrlState, summary: str, now: datetime) -> UrlState:
    """Every page of the URL is wrong from now on, whether or not it has a job."""
    state = replace(state, last_change_at=max(state.last_change_at or now, now))
    if job := state.job:
        return state.with_job(
            _due_now(replace(job, changed_at=job.changed_at or now), summary, now)
        )
    return state


def file_ask(state: UrlState, summary: str, settings: Settings, now: datetime) -> UrlState:
    """An admissible URL with no job gets a one-off."""
    job = state.job
    if job is None:
        if locate(state.url, settings).refusal:
            return state
        cadence = cadence_of(state, settings)
        job = Job(state.url, state.url, now, cadence, summary, wait=Phase.CADENCE, wake_at=now)
    return state.with_job(_due_now(replace(job, urgent_at=job.urgent_at or now), summary, now))


def _due_now(job: Job, summary: str, now: datetime) -> Job:
    job = replace(job, due_at=min(job.due_at, now), requested_at=now)
    # A lease, a hold-back and the fast lane all run their course.
    if job.wake_at is None or job.wait is Phase.FAST_LANE:
        return job
    return replace(job, wake_at=min(job.wake_at, now), reason=summary)

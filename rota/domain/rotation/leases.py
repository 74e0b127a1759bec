"""Grants a job to one renderer, renews the grant, and holds back a URL that kills renderers."""

from dataclasses import replace
from datetime import datetime, timedelta
from uuid import UUID

from rota.domain.records import Job
from rota.domain.settings.rotation import RotationSettings
from rota.domain.times import MILLISECOND, to_ms

MAX_LEASES_PER_GRANT = 3

_MAX_DOUBLINGS = 20


def hold_back(misses: int, cadence: timedelta, rotation: RotationSettings) -> timedelta:
    """With the defaults: nothing for three misses, then 20 minutes, 40, and up to the cadence."""
    doublings = min(misses - rotation.fast_retries - 1, _MAX_DOUBLINGS)
    if doublings <= 0:
        return timedelta(0)
    return min(to_ms(cadence), to_ms(rotation.lease_time) << doublings) * MILLISECOND


def grant(job: Job, worker_id: str, token: UUID, rotation: RotationSettings, now: datetime) -> Job:
    granted = replace(
        job,
        granted_at=now,
        worker_id=worker_id,
        lease_token=token,
        misses=job.misses + (job.granted_at is not None),
        held_by=None,
    )
    return _expiring_at(granted, now + rotation.lease_time, rotation)


def holds_token(job: Job, token: str) -> bool:
    return job.lease_token is not None and str(job.lease_token) == token


def renew(job: Job, token: str, rotation: RotationSettings, now: datetime) -> Job | None:
    """None if the token is void, or the grant has had all the time that it can get."""
    if job.granted_at is None or not holds_token(job, token):
        return None
    last_chance = job.granted_at + MAX_LEASES_PER_GRANT * rotation.lease_time
    if now >= last_chance:
        return None
    return _expiring_at(job, min(now + rotation.lease_time, last_chance), rotation)


def free_unapplied(job: Job, rotation: RotationSettings, now: datetime) -> Job:
    """The job's result can never be applied, which counts as a lease that expired now."""
    return _expiring_at(replace(job, settling=False), now, rotation)


def misses_so_far(job: Job, now: datetime) -> int:
    has_expired = job.lease_expires_at is not None and job.lease_expires_at <= now
    return job.misses + (has_expired and not job.settling)


def _expiring_at(job: Job, expires_at: datetime, rotation: RotationSettings) -> Job:
    """What follows a miss is written ahead, so that a lost renderer needs no timer."""
    held_for = hold_back(job.misses + 1, job.cadence, rotation)
    return replace(job, lease_expires_at=expires_at, claimable_at=expires_at + held_for)

"""Shorthand for driving the pure rules."""

import json
from datetime import UTC, datetime
from uuid import uuid4

from rota.domain.fleet.envelope import unpack_result
from rota.domain.records import Target, UrlState
from rota.domain.rotation.admission import first_job
from rota.domain.rotation.fence import accept
from rota.domain.rotation.leases import grant
from rota.domain.rotation.results import apply_result
from rota.domain.rotation.waits import offer_due_jobs
from rota.domain.settings import Settings
from rota.domain.times import parse_duration as span

URL = "https://shop.example/p/1"
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
GOOD = {"outcome": "rendered", "statusCode": 200, "isIndexable": True, "contentLength": 1}
UNAVAILABLE = {"outcome": "non-indexable", "statusCode": 503, "reason": "http-error"}


def settings_with(**sections):
    return Settings.model_validate({"domains": ["shop.example"], **sections})


def posted_result(variants, settings, job_id=URL, devices=("desktop", "mobile"), **envelope):
    listed = [{"deviceType": name, **v} for name, v in zip(devices, variants, strict=False)]
    metadata = {"id": job_id, "deviceTypes": devices, "variants": listed, **envelope}
    encoded = json.dumps(metadata).encode()
    bodies = b"x" * sum(variant.get("contentLength", 0) for variant in listed)
    return unpack_result(len(encoded), encoded + bodies, settings)


class Rotation:
    """One URL and a clock."""

    def __init__(self, target=None, **sections):
        self.settings = settings_with(**sections)
        self.now = NOON
        target = target or Target(URL)
        job = first_job(target, self.settings, self.now, spread=False)
        self.state = UrlState(URL, target).with_job(job)
        self._body_ids = iter(range(1, 10_000))

    @property
    def job(self):
        return self.state.job

    def wait(self, duration):
        self.now += span(duration)

    def claim(self):
        """Skip ahead to the end of the job's wait, and lease it."""
        self.now = max(self.now, self.job.wake_at or self.job.claimable_at)
        self.state = offer_due_jobs(self.state, self.settings, self.now)
        self.state = self.state.with_job(
            grant(self.job, "w1", uuid4(), self.settings.rotation, self.now)
        )

    def post(self, *variants):
        posted = posted_result(variants, self.settings)
        body_ids = [body and next(self._body_ids) for body in posted.bodies]
        job, result = accept(self.job, posted, body_ids, self.now)
        self.decision = apply_result(self.state.with_job(job), result, self.settings, self.now)
        self.state = self.decision.state
        return self.decision.summary

    def render(self, *variants):
        self.claim()
        self.wait("30s")
        return self.post(*variants)

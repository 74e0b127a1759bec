"""What really happened, kept apart from the rules' own records, and the invariants it implies."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.domain.events import EventKind
from rota.domain.freshness import serve_status
from rota.domain.records import Phase
from rota.domain.settings import Settings
from tests.simulation.origin import FAILURE, REDIRECT, VERDICT, Sight

ONE_NEXT_STEP = "every target has exactly one next wake-up or job"
NEVER_WRONG = "a render begun before a change is never servable"
NEVER_OLDER = "an older render never replaces a newer one"
NOTHING_LOST = "no mark or ask is lost"
FAILURES_KEEP = "failures alone never retire a URL"

_SETTINGS = Settings(serve={"swr_ttl": timedelta(hours=3)})


class BrokenInvariantError(AssertionError):
    pass


@dataclass(frozen=True)
class Render:
    job_id: str
    began: datetime
    sights: dict[str, Sight]

    @property
    def kinds(self):
        return {sight.kind for sight in self.sights.values()}


def require(holds, invariant, url):
    if not holds:
        raise BrokenInvariantError(f"{invariant}: broken for {url}")


class Truth:
    def __init__(self, settings):
        self._settings = settings
        self.render_of_body = {}
        self._changes = {}
        """Per URL, the instant and the version of the latest change that Rota was told of."""
        self._open = {}
        """Per URL and job id, the latest request that no render has answered."""

    def changed(self, state, version, now):
        known = self._changes.get(state.url, (now, 0))[1]
        self._changes[state.url] = now, max(known, version)
        if state.job:
            require(state.job.changed_at, NOTHING_LOST, state.url)
            self.asked(state.url, state.url, now)

    def asked(self, url, job_id, now):
        self._open.setdefault(url, {})[job_id] = now

    def retired_by_operator(self, url):
        self._open.pop(url, None)

    def applied(self, kind, render, before, after):
        """Judge one event. `render` is the one that it carried, if any."""
        url = before.url
        kinds = render.kinds if render else set()
        if before.target and not after.target:
            require(kinds & {VERDICT, REDIRECT}, FAILURES_KEEP, url)
        if before.job and before.job.changed_at and after.job and not after.job.changed_at:
            is_conclusive = kinds & {VERDICT, REDIRECT} or (kinds and FAILURE not in kinds)
            require(is_conclusive, NOTHING_LOST, url)
        for device in before.pages.keys() & after.pages.keys():
            old, new = (self._began(state.pages[device]) for state in (before, after))
            require(new >= old, NEVER_OLDER, url)
        if kind is EventKind.MOVE and not before.target:
            require(after.job and after.job.urgent_at, NOTHING_LOST, url)
        if render:
            self._open[url] = {
                job_id: at
                for job_id, at in self._open.get(url, {}).items()
                if render.began < at or not self._answers(kind, render, job_id, at, after)
            }

    def check(self, state, timer, pending, now):
        """`timer` is when the URL's workflow will wake, and `pending` is its outbox."""
        self._check_next_step(state, timer, pending, now)
        if change := self._changes.get(state.url):
            for device, page in state.pages.items():
                if serve_status(page, state.last_change_at, None, now, _SETTINGS).is_served:
                    render = self.render_of_body[page.body_id]
                    is_current = render.sights[device].version >= change[1]
                    require(render.began >= change[0] and is_current, NEVER_WRONG, state.url)
        for job_id in self._open.get(state.url, ()):
            job = state.jobs.get(job_id)
            require(job and job.due_at <= now, NOTHING_LOST, state.url)
            leeway = self._settings.rotation.lease_time * (job.wait is Phase.FAST_LANE)
            require(not job.wake_at or job.wake_at <= now + leeway, NOTHING_LOST, state.url)

    def _check_next_step(self, state, timer, pending, now):
        require(state.job or not state.target, ONE_NEXT_STEP, state.url)
        awaited = {event.result.job_id for event in pending if event.kind is EventKind.RESULT}
        for job in state.jobs.values():
            steps = (job.wake_at is not None) + (job.claimable_at is not None) + job.settling
            require(steps == 1 and bool(job.wait) == bool(job.wake_at), ONE_NEXT_STEP, state.url)
            require(not job.settling or job.id in awaited, ONE_NEXT_STEP, state.url)
            if job.wake_at and not pending:
                require(timer and timer <= max(job.wake_at, now), ONE_NEXT_STEP, state.url)

    def _answers(self, kind, render, job_id, at, after):
        if kind is EventKind.REFILE:
            pages = [after.pages.get(device) for device in self._settings.urls.default_devices]
            return job_id == after.url and all(page and self._began(page) >= at for page in pages)
        # A URL that is gone, has moved or is not indexable is so for every device.
        has_left = REDIRECT in render.kinds and not after.target
        is_verdict = kind is EventKind.VERDICT or VERDICT in render.kinds
        return render.job_id == job_id or is_verdict or has_left

    def _began(self, page):
        return self.render_of_body[page.body_id].began

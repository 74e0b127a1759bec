"""Rota without its I/O: the real rules, called in the order that the store and activities use."""

from collections import Counter, deque
from dataclasses import replace
from itertools import count
from uuid import UUID

from rota.domain.events import Event, EventKind
from rota.domain.records import UrlState
from rota.domain.rotation.admission import ensure_job, first_job, retire, spread_delay
from rota.domain.rotation.apply import apply_event
from rota.domain.rotation.fence import accept, fence
from rota.domain.rotation.leases import free_unapplied, grant, renew
from rota.domain.rotation.requests import asked_job_id, file_ask, file_change
from rota.domain.rotation.score import best_first
from rota.domain.rotation.waits import next_step, offer_due_jobs
from rota.domain.times import MILLISECOND
from tests.simulation.origin import URLS

_REPAIR_SECONDS = 900


class Service:
    def __init__(self, settings, clock, random, truth):
        self._settings, self._clock, self._random, self._truth = settings, clock, random, truth
        self.states = {url: UrlState(url) for url in URLS}
        self.timers = dict.fromkeys(URLS)
        self.outbox = {url: [] for url in URLS}
        """Each event, with the render that it really came from."""
        self.on_claimable = lambda instant: None
        self.counts = Counter()
        self.log = deque(maxlen=30)
        self._body_ids = count(1)

    def admit(self, target, spread):
        state = self.states[target.url]
        if not state.target:
            job = state.job or self._first_job(target, spread)
            self._commit(state.with_target(target).with_job(job), EventKind.ADMISSION)

    def retire(self, url):
        self._truth.retired_by_operator(url)
        self._commit(retire(self.states[url]), EventKind.RETIREMENT)

    def change(self, url, version):
        state = file_change(self.states[url], "change", self._settings, self._clock.now)
        self._truth.changed(state, version, self._clock.now)
        self._commit(state, EventKind.CHANGE)

    def ask(self, url, device):
        state = file_ask(self.states[url], "ask", self._settings, self._clock.now, device)
        self._truth.asked(url, asked_job_id(url, device, self._settings), self._clock.now)
        self._commit(state, EventKind.ASK)

    def claim(self, worker_id):
        rotation, now = self._settings.rotation, self._clock.now
        jobs = [job for state in self.states.values() for job in state.jobs.values()]
        claimable = [job for job in jobs if job.claimable_at and job.claimable_at <= now]
        granted = [
            grant(job, worker_id, UUID(int=self._random.getrandbits(128)), rotation, now)
            for job in best_first(claimable, rotation, now)
        ]
        for job in granted:
            self._save_job(job)
            self._note(job.id, "grant", worker_id)
        return granted

    def heartbeat(self, url, job_id, token):
        job = self.states[url].jobs.get(job_id)
        if renewed := job and renew(job, token, self._settings.rotation, self._clock.now):
            self._save_job(renewed)
            self._note(job_id, "heartbeat")

    def post(self, url, posted, worker_id, render):
        """Whether the result was accepted."""
        job, now = self.states[url].jobs.get(posted.job_id), self._clock.now
        rotation = self._settings.rotation
        if refusal := fence(job, posted, worker_id, rotation, now) if job else "no such job":
            self._note(posted.job_id, refusal)
            return False
        body_ids = [body and next(self._body_ids) for body in posted.bodies]
        self._truth.render_of_body.update(dict.fromkeys(filter(None, body_ids), render))
        job, result = accept(job, posted, body_ids, now)
        self._save_job(job)
        self._note(job.id, "accepted", f"began {render.began}")
        self._enqueue(Event(url, EventKind.RESULT, result.summary, now, result), render)
        return True

    def _commit(self, state, kind):
        self.states[state.url] = state
        self._note(state.url, f"filed {kind}")
        self._enqueue(Event(state.url, kind, kind, self._clock.now))

    def _enqueue(self, event, render=None):
        self.outbox[event.url].append((event, render))
        self._deliver(self._clock.now, self._settle, event.url)

    def _deliver(self, instant, action, url):
        """A signal or a timer may be late, repeated, or lost until upkeep restarts the URL."""
        luck = self._random.random()
        if luck < 0.05:
            self._clock.at(instant, self._clock.within, _REPAIR_SECONDS, self._settle, url)
            return
        self._clock.at(instant, self._clock.within, 120 if luck < 0.25 else 1, action, url)
        if luck > 0.9:
            self._clock.at(instant, self._clock.within, 3600, action, url)

    def _settle(self, url):
        now, state = self._clock.now, self.states[url]
        events, self.outbox[url] = self.outbox[url], []
        for place, (event, render) in enumerate(events):
            if event.kind is EventKind.RESULT and self._random.random() < 0.02:
                state = self._park(state, [later for later, _ in events[place + 1 :]])
                continue
            decision = apply_event(state, event, self._settings, now)
            self._note(url, f"applied {event.kind}", decision.summary)
            self._truth.applied(event.kind, render, state, decision.state)
            state = decision.state
            for handover in decision.handovers:
                self._enqueue(handover, render if handover.result else None)
        self.states[url] = ensure_job(state, self._settings, now)
        self._offer(url)

    def _park(self, state, pending):
        self._note(state.url, "parked")
        awaited = {event.result.job_id for event in pending if event.kind is EventKind.RESULT}
        for job in state.jobs.values():
            if job.settling and job.id not in awaited:
                job = free_unapplied(job, self._settings.rotation, self._clock.now)
                state = state.with_job(job)
                self.on_claimable(job.claimable_at)
        return state

    def _offer(self, url):
        now, before = self._clock.now, self.states[url]
        state = self.states[url] = offer_due_jobs(before, self._settings, now)
        if state is not before:
            self.on_claimable(now)
        step = next_step(state, now)
        timer = now + step.delay_ms * MILLISECOND if step.delay_ms else None
        # A timer that was replaced still fires, which makes it a stale one.
        if timer and timer != self.timers[url]:
            self._deliver(timer, self._offer, url)
        self.timers[url] = timer

    def _save_job(self, job):
        self.states[job.url] = self.states[job.url].with_job(job)
        if job.claimable_at:
            self.on_claimable(job.claimable_at)

    def _note(self, subject, what, detail=""):
        self.counts[what] += 1
        self.log.append((self._clock.now, subject, what, detail))

    def _first_job(self, target, spread):
        job = first_job(target, self._settings, self._clock.now)
        due_at = job.due_at + spread_delay(job.url, job.cadence) * spread
        return replace(job, due_at=due_at, wake_at=due_at)

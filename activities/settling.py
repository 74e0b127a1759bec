"""Applies a URL's pending events and outside requests, and works out its next wait."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from activities.adoption import adopt_canonical
from activities.fingerprinting import with_fingerprint
from activities.probe.renders import record_renders
from rota.domain.errors import OutageError, describe_bug
from rota.domain.events import Decision, Event, EventKind
from rota.domain.messages import Facets, NextStep, OutsideRequest
from rota.domain.metrics.renders import measure_change_lag, measure_decision
from rota.domain.records import TargetState, UrlState
from rota.domain.rotation.admission import ensure_job
from rota.domain.rotation.apply import apply_event
from rota.domain.rotation.attempt import Attempt
from rota.domain.rotation.facets import facets_of
from rota.domain.rotation.requests import file_ask, file_change, request_summary
from rota.domain.rotation.waits import next_step, offer_due_jobs
from rota.domain.serving.render_now import handback_of
from rota.domain.settings import Settings
from rota.store.database import Database, meter_of
from rota.store.decisions import LoggedDecision, log_decisions, read_decisions
from rota.store.locks import lock_urls
from rota.store.outbox import add_events, pending_ids, take_pending
from rota.store.parking import park_event
from rota.store.quotas import take_discovery_place
from rota.store.render_now import keep_handback
from rota.store.states import load_locked_states, save_states

log = structlog.get_logger()


async def settle_url(
    database: Database,
    settings: Settings,
    url: str,
    requests: Sequence[OutsideRequest] = (),
    facets: Facets | None = None,
) -> NextStep:
    """One transaction, unless an event fails. Raises `OutageError` with nothing applied.

    Given the rotation's present `facets`, the step carries the new ones if they differ.
    """
    try:
        return await _settle(database, settings, url, requests, facets)
    except OutageError:
        raise
    except Exception:
        await _park_what_fails(database, settings, url)
        return await _settle(database, settings, url, requests, facets)


def summary_of(request: OutsideRequest) -> str:
    return request_summary(EventKind(request.kind), request.source, request.at)


async def _park_what_fails(database: Database, settings: Settings, url: str) -> None:
    """Try each event alone. One that fails again, and not from an outage, always will."""
    async with database.autocommit() as connection:
        event_ids = await pending_ids(connection, url)
    for event_id in event_ids:
        try:
            await _settle(database, settings, url, only_id=event_id)
        except OutageError:
            raise
        except Exception as error:
            log.exception("event_parked", url=url, event_id=event_id)
            cause = describe_bug(error)
            await park_event(database, url, event_id, cause, settings.rotation)


async def _settle(
    database: Database,
    settings: Settings,
    url: str,
    requests: Sequence[OutsideRequest] = (),
    facets: Facets | None = None,
    only_id: int | None = None,
) -> NextStep:
    async with database.transaction() as connection:
        await lock_urls(connection, [url])
        # Events first, rows second. An admission takes no lock, and if its event were taken
        # without its rows being seen, nothing would ever wake the URL.
        events = await take_pending(connection, url, only_id)
        (before,), now = await load_locked_states(connection, [url])
        state, logged, has_stored = before, [], False
        handovers: list[Event] = []
        for event in events:
            decision = await _decide(connection, state, event, settings, now)
            if event.result and event.kind is EventKind.RESULT:
                measure_decision(meter_of(connection), state, event.result, decision, settings, now)
                has_stored |= decision.outcome == ("rendered", "stored")
            state = decision.state
            handovers += decision.handovers
            logged.append(LoggedDecision(event.accepted_at, event.kind, decision.summary))
        for request in await _not_yet_filed(connection, url, requests):
            file = file_change if request.kind == EventKind.CHANGE else file_ask
            state = file(state, summary_of(request), settings, now)
            logged.append(
                LoggedDecision(now, EventKind(request.kind), summary_of(request), request.key)
            )
        state = offer_due_jobs(ensure_job(state, settings, now), settings, now)
        await save_states(connection, [(before, state)], _body_ids(events) - _body_ids(handovers))
        is_doubted = await record_renders(connection, state, events, settings, now)
        if has_stored and not is_doubted:
            measure_change_lag(meter_of(connection), before, state, settings, now)
        await add_events(connection, handovers)
        await log_decisions(connection, url, logged)
    step = next_step(state, now)
    if facets and step.phase and (new_facets := facets_of(state, settings)) != facets:
        step = replace(step, facets=new_facets)
    return replace(step, reason=logged[-1].summary) if logged and not step.phase else step


async def _decide(
    connection: AsyncConnection, state: UrlState, event: Event, settings: Settings, now: datetime
) -> Decision:
    decision = apply_event(state, await with_fingerprint(connection, event), settings, now)
    if event.result and event.kind is EventKind.RESULT and not decision.is_superseded:
        await adopt_canonical(connection, state.url, event.result, settings, now)
        if state.jobs[event.result.job_id].urgent_at:  # A crawler may be waiting for it.
            handback = handback_of(state.url, event.result, settings, now)
            await keep_handback(connection, handback, settings.serve.render_now_timeout)
    created = None if state.target else decision.state.target
    is_new_verdict = created and created.state is TargetState.SUPPRESSED
    if is_new_verdict and not await take_discovery_place(connection, settings.serve):
        assert event.result is not None
        attempt = Attempt(state, state.jobs.get(event.result.job_id), event.result, settings, now)
        retired = attempt.retire(f"{event.summary}: not indexable, and no room to remember it")
        return replace(retired, outcome=decision.outcome)
    return decision


def _body_ids(events: Sequence[Event]) -> set[int]:
    return {body_id for event in events if event.result for body_id in event.result.body_ids}


async def _not_yet_filed(
    connection: AsyncConnection, url: str, requests: Sequence[OutsideRequest]
) -> list[OutsideRequest]:
    """Filing a change twice would date it later, and waste the render that began in between."""
    if not requests:
        return []
    filed = {decision.signal_key for decision in await read_decisions(connection, url)}
    return [request for request in requests if request.key not in filed]

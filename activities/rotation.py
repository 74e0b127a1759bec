"""The two activities of a rotation. Each is one transaction that returns the next wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from rota.domain.errors import OutageError
from rota.domain.events import EventKind
from rota.domain.keys import rotation_id
from rota.domain.messages import NextStep, OutsideRequest, RotationStart
from rota.domain.records import UrlState
from rota.domain.rotation.admission import ensure_job
from rota.domain.rotation.requests import file_ask, file_change, request_summary
from rota.domain.rotation.results import apply_result
from rota.domain.rotation.waits import next_step, offer_due_jobs
from rota.domain.settings import Settings
from rota.domain.text import storable
from rota.domain.urls import BadUrlError, site_url
from rota.store.database import Database
from rota.store.decisions import LoggedDecision, log_decisions, read_decisions
from rota.store.outbox import take_pending
from rota.store.requests import commit_asks, commit_changes
from rota.store.states import lock_state, read_state, save_states


class RotationActivities:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings

    @activity.defn
    async def offer(self, url: str) -> NextStep:
        """Make claimable each job of the URL whose wait is over."""
        with _outage_as_failure():
            async with self._database.transaction() as connection:
                before, now = await lock_state(connection, url)
                state = offer_due_jobs(before, now)
                await save_states(connection, [(before, state)])
        return next_step(state, now)

    @activity.defn
    async def settle(self, start: RotationStart) -> NextStep:
        """Apply and remove the URL's outbox rows, and file the requests of outside tools."""
        with _outage_as_failure():
            if not await self._is_own_rotation(start.url):
                return await self._forward(start)
            async with self._database.transaction() as connection:
                return await self._settle(connection, start)

    async def _settle(self, connection: AsyncConnection, start: RotationStart) -> NextStep:
        before, now = await lock_state(connection, start.url)
        state, logged, staged_body_ids = before, [], []
        for event in await take_pending(connection, start.url):
            summary = event.summary
            if event.result:
                decision = apply_result(state, event.result, self._settings, now)
                state, summary = decision.state, decision.summary
                staged_body_ids += event.result.body_ids
            logged.append(LoggedDecision(event.accepted_at, event.kind, summary))
        for request in await _not_yet_filed(connection, start):
            state = self._file(state, request, now)
            logged.append(
                LoggedDecision(now, EventKind(request.kind), _summary(request), request.key)
            )
        state = offer_due_jobs(ensure_job(state, self._settings, now), now)
        await save_states(connection, [(before, state)], staged_body_ids)
        await log_decisions(connection, start.url, logged)
        return next_step(state, now)

    def _file(self, state: UrlState, request: OutsideRequest, now: datetime) -> UrlState:
        if request.kind == EventKind.CHANGE:
            return file_change(state, _summary(request), now)
        return file_ask(state, _summary(request), self._settings, now)

    async def _is_own_rotation(self, url: str) -> bool:
        """An outside tool may start a rotation under any id, and with any spelling of a URL."""
        if url != storable(url) or activity.info().workflow_id != rotation_id(url):
            return False
        if self._canonical(url) == url:
            return True
        # A URL that was admitted under other settings keeps its rotation.
        async with self._database.autocommit() as connection:
            state, _ = await read_state(connection, url)
        return bool(state.jobs)

    async def _forward(self, start: RotationStart) -> NextStep:
        """File the requests under the canonical URL, whose own rotation then wakes."""
        url = self._canonical(start.url)
        if url is None:
            return NextStep(None, "ignored: the URL is not valid, too long or not in `domains`")
        for request in start.requests:
            if request.kind == EventKind.CHANGE:
                await commit_changes(self._database, [url], _summary(request))
            else:
                await commit_asks(self._database, [url], _summary(request), self._settings)
        return NextStep(None, f"passed on to {rotation_id(url)}")

    def _canonical(self, url: str) -> str | None:
        try:
            return site_url(url, self._settings)
        except BadUrlError:
            return None


def _summary(request: OutsideRequest) -> str:
    return request_summary(EventKind(request.kind), request.source, request.at)


async def _not_yet_filed(connection: AsyncConnection, start: RotationStart) -> list[OutsideRequest]:
    """Filing a change twice would date it later, and waste the render that began in between."""
    if not start.requests:
        return []
    filed = {decision.signal_key for decision in await read_decisions(connection, start.url)}
    return [request for request in start.requests if request.key not in filed]


@contextmanager
def _outage_as_failure() -> Iterator[None]:
    """The workflow shows an outage in its timer, so the log is spared a traceback per URL."""
    try:
        yield
    except OutageError as error:
        raise ApplicationError(
            str(error), type="Outage", category=ApplicationErrorCategory.BENIGN
        ) from None

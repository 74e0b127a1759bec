"""Work that a request sets off but never waits for. It is bounded, and cannot affect an answer."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import structlog

from api.crawler.ingress import Wanted
from rota.domain.errors import OutageError
from rota.domain.metrics.catalogue import HEALS, SERVE_MISSES, Metric
from rota.domain.metrics.renders import OTHER
from rota.domain.routes import route_name
from rota.domain.serving.bots import bot_label, is_among
from rota.process.lifecycle import run_together
from rota.store.database import Database
from rota.store.live_settings import LiveSettings
from rota.store.sightings import heal_url, note_live_page
from rota.store.visits import record_visits

MAX_QUEUED = 1000
MAX_UNSAVED_VISITS = 50_000
FLUSH_INTERVAL_S = 10

log = structlog.get_logger()


@dataclass(slots=True)
class _Chore:
    """It returns the last label of the metric that counts it."""

    work: Callable[[], Awaitable[str]]
    metric: Metric
    labels: tuple[str, ...] = ()
    requests: int = 0


class Aftermath:
    def __init__(self, database: Database, live: LiveSettings) -> None:
        self._database = database
        self._live = live
        self._queued: dict[Hashable, _Chore] = {}
        self._has_work = asyncio.Event()
        self._visited: dict[str, int] = {}

    def note_visit(self, url: str) -> None:
        if (count := self._visited.get(url, 0)) or len(self._visited) < MAX_UNSAVED_VISITS:
            self._visited[url] = count + 1

    def note_live_page(self, wanted: Wanted, user_agent: str | None) -> None:
        """With no User-Agent it was Rota's own recheck, which may reopen but not discover."""
        settings, route = self._live.current, wanted.location.route
        may_admit = (
            user_agent is not None
            and route.discover_targets
            and is_among(bot_label(user_agent, settings.serve.bots), settings.serve.discovery_bots)
        )
        work = partial(note_live_page, self._database, wanted.url, settings, may_admit=may_admit)
        chore = _Chore(work, SERVE_MISSES, (route_name(route),))
        self._add((wanted.url, may_admit), chore, requests=user_agent is not None)

    def note_invalidated(self, url: str, epoch: datetime) -> None:
        if (settings := self._live.current).invalidation.heal_enabled:
            self._add(url, _Chore(partial(heal_url, self._database, url, epoch, settings), HEALS))

    async def run(self) -> None:
        await run_together(self._work(), self._flush())

    def _add(self, key: Hashable, chore: _Chore, requests: int = 1) -> None:
        """One per key. When the queue is full the chore is dropped: the crawler will be back."""
        if len(self._queued) >= MAX_QUEUED and key not in self._queued:
            self._database.meter.count(chore.metric, *chore.labels, OTHER, amount=requests)
        else:
            self._queued.setdefault(key, chore).requests += requests
            self._has_work.set()

    async def _work(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            while self._queued:
                chore, outcome = self._queued.pop(next(iter(self._queued))), OTHER
                try:
                    with suppress(OutageError):
                        outcome = await chore.work()
                except Exception:
                    log.exception("aftermath_failed")
                self._database.meter.count(
                    chore.metric, *chore.labels, outcome, amount=chore.requests
                )

    async def _flush(self) -> None:
        while True:
            rotation = self._live.current.rotation
            shortest = min(rotation.demand_slice, rotation.default_interval)
            await asyncio.sleep(min(FLUSH_INTERVAL_S, shortest.total_seconds() / 4))
            visited, self._visited = self._visited, {}
            with suppress(OutageError):
                await record_visits(self._database, visited, rotation)

"""Work that a request sets off but never waits for. It is bounded, and cannot affect an answer."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from datetime import datetime
from functools import partial

import structlog

from api.crawler.ingress import Wanted
from rota.domain.errors import OutageError
from rota.domain.serving.bots import bot_label, is_among
from rota.domain.settings import Settings
from rota.process.lifecycle import run_together
from rota.store.database import Database
from rota.store.sightings import heal_url, note_live_page
from rota.store.visits import record_visits

MAX_QUEUED = 1000
MAX_UNSAVED_VISITS = 50_000
FLUSH_INTERVAL_S = 10

Chore = Callable[[], Awaitable[str | None]]

log = structlog.get_logger()


class Aftermath:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.outcomes: Counter[str] = Counter()
        self._database = database
        self._settings = settings
        self._queued: dict[Hashable, Chore] = {}
        self._has_work = asyncio.Event()
        self._visited: set[str] = set()

    def note_visit(self, url: str) -> None:
        if len(self._visited) < MAX_UNSAVED_VISITS:
            self._visited.add(url)

    def note_live_page(self, wanted: Wanted, user_agent: str | None) -> None:
        """With no User-Agent it was Rota's own recheck, which may reopen but not discover."""
        serve = self._settings.serve
        may_admit = (
            user_agent is not None
            and wanted.location.route.discover_targets
            and is_among(bot_label(user_agent, serve.bots), serve.discovery_bots)
        )
        chore = partial(
            note_live_page, self._database, wanted.url, self._settings, may_admit=may_admit
        )
        self.add(("live", wanted.url, may_admit), chore)

    def note_invalidated(self, url: str, epoch: datetime) -> None:
        if self._settings.invalidation.heal_enabled:
            self.add(("heal", url), partial(heal_url, self._database, url, epoch, self._settings))

    def add(self, key: Hashable, chore: Chore) -> None:
        """One per key. When the queue is full the chore is dropped: the crawler will be back."""
        if len(self._queued) >= MAX_QUEUED:
            self.outcomes["dropped"] += 1
        else:
            self._queued.setdefault(key, chore)
            self._has_work.set()

    async def run(self) -> None:
        await run_together(self._work(), self._flush())

    async def _work(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            while self._queued:
                chore = self._queued.pop(next(iter(self._queued)))
                try:
                    outcome = await chore()
                except OutageError:
                    outcome = "outage"
                except Exception:
                    log.exception("aftermath_failed")
                    outcome = "error"
                if outcome:
                    self.outcomes[outcome] += 1

    async def _flush(self) -> None:
        rotation, logged = self._settings.rotation, Counter[str]()
        while True:
            await asyncio.sleep(min(FLUSH_INTERVAL_S, rotation.demand_slice.total_seconds() / 4))
            visited, self._visited = self._visited, set()
            with suppress(OutageError):
                await record_visits(self._database, visited, rotation)
            if news := self.outcomes - logged:
                log.info("serving_outcomes", **news)
                logged = self.outcomes.copy()

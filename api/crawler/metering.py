"""Counts each answer to a crawler."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from api.crawler.ingress import Wanted
from api.crawler.page_cache import Entry
from rota.domain.errors import OutageError
from rota.domain.freshness import ServeStatus
from rota.domain.metrics import catalogue
from rota.domain.metrics.breadth import REGISTERS, merged, place_of
from rota.domain.metrics.meter import Series
from rota.domain.routes import RouteClass, route_name
from rota.domain.serving.bots import OTHER, bot_label
from rota.store.database import Database
from rota.store.live_settings import LiveSettings
from rota.store.metrics.flusher import LAST_FLUSH_LIMIT_S
from rota.store.metrics.traffic import add_breadth

MAX_DERIVED_BOTS = 64
USER_AGENTS_REMEMBERED = 1024
BREADTH_INTERVAL_S = 20

_remembered_label = lru_cache(USER_AGENTS_REMEMBERED)(bot_label)


@dataclass(frozen=True, slots=True)
class AnswerSeries:
    """The series that one kind of answer adds to. A shortcut keeps them, and so looks up none."""

    serves: Series
    seconds: Series
    age: Series
    age_in_cadences: Series
    sketch: bytearray
    register: int
    rank: int

    def count(self, seconds: float, entry: Entry | None) -> None:
        self.serves.add()
        self.seconds.observe(seconds)
        if entry:
            age_s = entry.age_s
            self.age.observe(age_s)
            self.age_in_cadences.observe(age_s / entry.cadence_s)
        if self.sketch[self.register] < self.rank:
            self.sketch[self.register] = self.rank


class Metering:
    def __init__(self, database: Database, live: LiveSettings) -> None:
        self._database = database
        self._meter = database.meter
        self._live = live
        self._derived_bots: set[str] = set()
        self._sketches: dict[str, bytearray] = {}

    def series_for(
        self, wanted: Wanted, user_agent: str, status: ServeStatus, source: str, code: int | None
    ) -> AnswerSeries:
        meter, bot, route = self._meter, self._bot(user_agent), route_name(wanted.location.route)
        if bot not in self._sketches:
            self._sketches[bot] = bytearray(REGISTERS)
        return AnswerSeries(
            meter.series(catalogue.SERVES, bot, route, wanted.device, source, status),
            meter.series(catalogue.SERVE_SECONDS, source, catalogue.code_class(code)),
            meter.series(catalogue.PAGE_AGE_SECONDS, route),
            meter.series(catalogue.PAGE_AGE_CADENCES, route),
            self._sketches[bot],
            *place_of(wanted.url),
        )

    def count_bypass(self, wanted: Wanted) -> None:
        location = wanted.location
        if location.route_class is RouteClass.PRERENDER:
            self.count_miss(wanted, "uncacheable")
        else:
            self.count_miss(wanted, "passthrough")
            self._meter.count(catalogue.UNROUTED, location.route_class)
            self._meter.unrouted.note(location)

    def count_miss(self, wanted: Wanted, cause: str) -> None:
        self._meter.count(catalogue.SERVE_MISSES, route_name(wanted.location.route), cause)

    def count_errors(self, kind: str, amount: int = 1) -> None:
        self._meter.count(catalogue.SERVE_ERRORS, kind, amount=amount)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(BREADTH_INTERVAL_S)
                with suppress(OutageError):
                    await self.flush_breadth()
        finally:
            with suppress(OutageError, TimeoutError):
                async with asyncio.timeout(LAST_FLUSH_LIMIT_S):
                    await self.flush_breadth()

    async def flush_breadth(self) -> None:
        sketches = {bot: bytes(sketch) for bot, sketch in self._sketches.items() if any(sketch)}
        if not sketches:
            return
        for bot in sketches:
            self._sketches[bot][:] = bytes(REGISTERS)  # In place, since shortcuts hold it.
        try:
            async with self._database.transaction() as connection:
                await add_breadth(connection, sketches)
        except BaseException:
            for bot, sketch in sketches.items():
                self._sketches[bot][:] = merged(self._sketches[bot], sketch)
            raise

    def _bot(self, user_agent: str) -> str:
        """Anyone can invent a User-Agent, so only so many names are taken from them."""
        registry = self._live.current.serve.bots
        label = _remembered_label(user_agent[:512], registry)
        if label in registry or label == OTHER or label in self._derived_bots:
            return label
        if len(self._derived_bots) >= MAX_DERIVED_BOTS:
            return OTHER
        self._derived_bots.add(label)
        return label

"""The application on the crawler port: it takes each request to its answer, and counts it."""

import time

import structlog
from starlette.types import Receive, Scope, Send

from api.crawler.aftermath import Aftermath
from api.crawler.answering import Answerer
from api.crawler.exchange import Exchange, RefusalError
from api.crawler.ingress import Ingress, Wanted, refuse_loop
from api.crawler.metering import Metering
from api.crawler.page_cache import PageCache
from api.crawler.recache import RECACHE_PATH, recache
from api.crawler.shortcuts import Shortcuts, request_key
from rota.domain.freshness import ServeStatus
from rota.domain.settings import Settings
from rota.origin.client import OriginClient, OriginError, OriginTimeoutError
from rota.store.database import Database
from rota.store.live_settings import LiveSettings

log = structlog.get_logger()


class CrawlerApp:
    def __init__(
        self, live: LiveSettings, database: Database, cache: PageCache, origin: OriginClient
    ) -> None:
        self.aftermath = Aftermath(database, live)
        self.metering = Metering(database, live)
        self._database = database
        self._cache = cache
        self._origin = origin
        self._configure(live.current)
        live.subscribe(self._configure)

    def _configure(self, settings: Settings) -> None:
        self._settings = settings
        self._shortcuts = Shortcuts(self._cache)
        self._ingress = Ingress(settings)
        self._answerer = Answerer(
            settings, self._database, self._cache, self._origin, self.aftermath, self.metering
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        key = request_key(scope)
        if url := await self._shortcuts.answer(key, send):
            self.aftermath.note_visit(url)
            return
        exchange, began = Exchange(scope, receive, send), time.monotonic()
        shortcuts = self._shortcuts  # The settings may change during the answer.
        wanted = await self._answer(exchange)
        if not (wanted and wanted.answer):
            return
        status, source, entry = wanted.answer
        user_agent = exchange.header("user-agent") or ""
        series = self.metering.series_for(wanted, user_agent, status, source, exchange.status)
        series.count(time.monotonic() - began, entry)
        self.metering.count_errors("bad_header", exchange.bad_headers)
        is_repeatable = status is ServeStatus.HIT and not exchange.extra_headers
        if exchange.plain_hit and is_repeatable and self._settings.serve.cache_mib:
            shortcuts.remember(key, *exchange.plain_hit, series)

    async def _answer(self, exchange: Exchange) -> Wanted | None:
        wanted = None
        try:
            refuse_loop(exchange)
            if exchange.method == "POST" and exchange.raw_path == RECACHE_PATH:
                await recache(exchange, self._database, self._settings)
            else:
                wanted = self._ingress.read(exchange)
                await self._answerer.answer(exchange, wanted)
        except RefusalError as refusal:
            await exchange.refuse(refusal.status, str(refusal))
        except Exception as error:
            is_expected = isinstance(error, OriginError | ConnectionResetError)
            log.warning("origin_failed", cause=str(error), exc_info=not is_expected)
            # Leaving a started answer unfinished drops the connection, so it cannot look whole.
            if exchange.has_started:
                self.metering.count_errors("truncated")
            else:
                timed_out = isinstance(error, OriginTimeoutError)
                await exchange.refuse(504 if timed_out else 502, "the origin did not answer")
            if wanted and wanted.answer and wanted.answer.status is ServeStatus.MISS:
                self.metering.count_miss(wanted, "origin_error")
        return wanted

"""Decides what answers a crawler: a stored page, a render, a remembered 404, or the origin."""

import time

import structlog

from api.auth import matches_secret
from api.crawler.aftermath import Aftermath
from api.crawler.cached import PageSender, declared_headers, replayed_headers
from api.crawler.debug import describe
from api.crawler.exchange import Exchange, RefusalError
from api.crawler.ingress import Wanted
from api.crawler.metering import Metering
from api.crawler.negative_cache import MAX_CAPTURES, NegativeCache
from api.crawler.page_cache import Entry, PageCache
from api.crawler.proxy import OriginAnswer, Proxy
from api.crawler.render_now import RenderNow
from rota.domain.errors import OutageError
from rota.domain.freshness import ServeStatus, is_old, is_wrong, serve_status
from rota.domain.serving.discovery import is_live_page, miss_cause
from rota.domain.serving.negative import NegativeUse
from rota.domain.serving.render_now import Handback
from rota.domain.settings import Settings
from rota.origin.client import OriginClient, OriginError
from rota.store.database import Database
from rota.store.negatives import NegativeRead

RENDER_NOW_HEADER = "x-rota-render-now"

log = structlog.get_logger()


class Answerer:
    """Lasts for as long as its settings do."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        cache: PageCache,
        origin: OriginClient,
        aftermath: Aftermath,
        metering: Metering,
    ) -> None:
        self._settings = settings
        self._cache = cache
        self._aftermath = aftermath
        self._metering = metering
        self._pages = PageSender(cache, settings.serve)
        self._proxy = Proxy(origin, settings)
        self._negatives = NegativeCache(database, self._proxy, aftermath, settings)
        self._render_now = RenderNow(database, cache, settings)

    async def answer(self, exchange: Exchange, wanted: Wanted) -> None:
        """No fault of Rota's own may leave a crawler worse off than the origin would."""
        try:
            await self._serve(exchange, wanted)
        except (OriginError, RefusalError):
            raise
        except Exception as error:
            if not isinstance(error, OutageError | TimeoutError):
                log.exception("serve_failed", url=wanted.url)
            self._metering.count_errors("truncated" if exchange.has_started else "fallback")
            if not exchange.has_started:
                await self._from_origin(exchange, wanted, ServeStatus.ERROR)

    async def _serve(self, exchange: Exchange, wanted: Wanted) -> None:
        if not wanted.is_cacheable:
            self._metering.count_bypass(wanted)
            return await self._from_origin(exchange, wanted, ServeStatus.BYPASS)
        self._aftermath.note_visit(wanted.url)
        is_forced = self._has_render_now_token(exchange)
        cache_control = (exchange.header("cache-control") or "").lower() if is_forced else ""
        entry, status = None, ServeStatus.SKIP
        if "no-cache" not in cache_control and "no-store" not in cache_control:
            url, device = wanted.url, wanted.device
            entry = self._cache.get(url, device) or await self._cache.read(
                url, device, wanted.scopes
            )
            status = self._status_of(entry)
        if entry and status.is_served:
            return await self._send_page(exchange, wanted, entry, status, "cache")
        if entry and entry.read.invalidated_at and status is ServeStatus.INVALIDATED:
            epoch = entry.read.invalidated_at + self._settings.invalidation.pad
            self._aftermath.note_invalidated(wanted.url, epoch)
        return await self._serve_without_page(exchange, wanted, status, is_forced)

    async def _serve_without_page(
        self, exchange: Exchange, wanted: Wanted, status: ServeStatus, is_forced: bool
    ) -> None:
        choice = (exchange.header("x-rota-render-miss") or "").lower() if is_forced else ""
        negative = await self._negatives.look_up(wanted) if status is ServeStatus.MISS else None
        use = self._negatives.use_for(exchange, negative)
        if negative and use is not NegativeUse.IGNORE and choice != "origin":
            is_fresh = use is NegativeUse.SERVE
            describe(
                exchange,
                wanted,
                ServeStatus.NEGATIVE if is_fresh else ServeStatus.NEGATIVE_REVALIDATE,
                "negative",
            )
            return await self._negatives.send(exchange, wanted, negative, use)
        if is_forced:
            renders = choice == "prerender" or (
                choice != "origin" and status is not ServeStatus.INVALIDATED
            )
        else:
            renders = self._settings.serve.ingress_mode == "compat" and exchange.method == "GET"
        if not renders:
            return await self._from_origin(exchange, wanted, status, negative)
        rendered = await self._render_now.wait(wanted, is_forced=is_forced)
        exchange.extra_headers[RENDER_NOW_HEADER] = "hit" if rendered else "timeout"
        if isinstance(rendered, Entry):
            await self._send_page(exchange, wanted, rendered, status, "rendered")
            page = rendered.read.page
            if page.is_indexable is False:
                return None
            answer = OriginAnswer(page.status, page.headers)
        elif rendered:
            answer = await self._hand_back(exchange, wanted, rendered, status)
        else:
            return await self._fall_back(exchange, wanted, status, negative)
        if self._settings.serve.ingress_mode == "compat" and status is ServeStatus.MISS:
            await self._learn(exchange, wanted, answer, negative)
        return None

    async def _fall_back(
        self,
        exchange: Exchange,
        wanted: Wanted,
        status: ServeStatus,
        negative: NegativeRead | None,
    ) -> None:
        fallback = self._settings.serve.render_now_fallback
        if fallback == "error":
            describe(exchange, wanted, status, "rendered")
            raise RefusalError(504, "the page was not rendered in time")
        # Read again: the page may have become wrong during the wait.
        entry = (
            await self._cache.read(wanted.url, wanted.device, wanted.scopes)
            if fallback == "stale"
            else None
        )
        if entry and not self._is_withheld(entry):
            await self._send_page(exchange, wanted, entry, status, "cache")
        else:
            await self._from_origin(exchange, wanted, status, negative)

    async def _send_page(
        self, exchange: Exchange, wanted: Wanted, entry: Entry, status: ServeStatus, source: str
    ) -> None:
        describe(exchange, wanted, status, source, entry)
        await self._pages.send(exchange, entry)

    async def _hand_back(
        self, exchange: Exchange, wanted: Wanted, handback: Handback, status: ServeStatus
    ) -> OriginAnswer:
        assert handback.status is not None
        describe(exchange, wanted, status, "rendered")
        headers = dict(replayed_headers(handback.headers, self._settings.serve))
        headers |= declared_headers(handback.meta_headers)
        await exchange.answer(handback.status, exchange.raw_headers(headers.items()))
        return OriginAnswer(handback.status, headers, b"")

    async def _from_origin(
        self,
        exchange: Exchange,
        wanted: Wanted,
        status: ServeStatus,
        negative: NegativeRead | None = None,
    ) -> None:
        describe(exchange, wanted, status, "origin")
        is_read = exchange.method == "GET"
        captures = is_read and negative is not None and self._negatives.captures < MAX_CAPTURES
        self._negatives.captures += captures
        try:
            answer = await self._proxy.send(
                exchange,
                wanted,
                allows_304=status in (ServeStatus.MISS, ServeStatus.BYPASS),
                wants_body=lambda answer: captures and self._negatives.is_storable(answer),
            )
        finally:
            self._negatives.captures -= captures
        if answer and is_read and status is ServeStatus.MISS:
            answer.body = answer.body or None
            await self._learn(exchange, wanted, answer, negative)

    async def _learn(
        self,
        exchange: Exchange,
        wanted: Wanted,
        answer: OriginAnswer,
        negative: NegativeRead | None,
    ) -> None:
        if is_live_page(wanted.url, answer.status, answer.headers, self._settings):
            self._aftermath.note_live_page(wanted, exchange.header("user-agent") or "")
        else:
            self._metering.count_miss(wanted, miss_cause(answer.status))
        if negative:
            await self._negatives.learn(wanted, negative, answer)

    def _has_render_now_token(self, exchange: Exchange) -> bool:
        given = exchange.header(RENDER_NOW_HEADER)
        token = self._settings.auth.render_now_token
        return bool(
            given and exchange.method == "GET" and matches_secret(given.encode("latin-1"), token)
        )

    def _status_of(self, entry: Entry | None) -> ServeStatus:
        if entry is None:
            return ServeStatus.MISS
        if time.monotonic() < entry.hit_until:
            return ServeStatus.HIT
        read = entry.read
        status = serve_status(
            read.page,
            read.last_change_at,
            read.invalidated_at,
            entry.now,
            self._settings,
            read.verification,
            read.serves_until,
        )
        if status is ServeStatus.HIT:
            entry.hit_until = entry.read_at + (read.page.expires_at - read.now).total_seconds()
        return status

    def _is_withheld(self, entry: Entry) -> bool:
        read = entry.read
        return is_wrong(read.page, read.last_change_at) or is_old(
            read.page, read.invalidated_at, self._settings
        )

"""Serves the stored page while it may be served, and the origin otherwise."""

import asyncio

import structlog
from starlette.types import Receive, Scope, Send

from api.crawler.cached import send_page
from api.crawler.exchange import Exchange, Headers, RefusalError
from api.crawler.ingress import read_request
from api.crawler.proxy import send_from_origin
from rota.domain.errors import OutageError
from rota.domain.freshness import ServeStatus, serve_status
from rota.domain.settings import Settings
from rota.domain.urls import Location
from rota.origin.client import OriginClient, OriginError, OriginTimeoutError
from rota.store.database import Database
from rota.store.pages import PageRead, read_page

# Past this, the origin is the quicker answer.
LOOKUP_TIMEOUT_S = 0.5

log = structlog.get_logger()


class CrawlerApp:
    def __init__(self, settings: Settings, database: Database, origin: OriginClient) -> None:
        self._settings = settings
        self._database = database
        self._origin = origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            await self._serve(exchange)
        except RefusalError as refusal:
            await exchange.refuse(refusal.status, str(refusal))
        except OriginError as error:
            log.warning("origin_failed", cause=str(error))
            # Leaving a started answer unfinished drops the connection, so it cannot look whole.
            if not exchange.has_started:
                timed_out = isinstance(error, OriginTimeoutError)
                await exchange.refuse(504 if timed_out else 502, "the origin did not answer")

    async def _serve(self, exchange: Exchange) -> None:
        location, device = read_request(exchange, self._settings)
        status, read = await self._look_up(exchange, location, device)
        debug = _debug_headers(exchange, location, device, status)
        if read and status.is_served:
            await send_page(exchange, read, debug)
        else:
            await send_from_origin(
                exchange, location, device, status, debug, self._origin, self._settings
            )

    async def _look_up(
        self, exchange: Exchange, location: Location, device: str
    ) -> tuple[ServeStatus, PageRead | None]:
        if exchange.method not in ("GET", "HEAD") or location.refusal:
            return ServeStatus.BYPASS, None
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_S):
                read = await read_page(self._database, location.url, device)
        except (OutageError, TimeoutError):
            return ServeStatus.ERROR, None
        if read is None:
            return ServeStatus.MISS, None
        swr_ttl = self._settings.serve.swr_ttl
        return serve_status(read.page, read.last_change_at, read.now, swr_ttl), read


def _debug_headers(
    exchange: Exchange, location: Location, device: str, status: ServeStatus
) -> Headers:
    if exchange.header("x-rota-debug") is None:
        return []
    return [
        ("x-rota-cache", status),
        ("x-rota-source", "cache" if status.is_served else "origin"),
        ("x-rota-url", location.url),
        ("x-rota-device-type", device),
    ]

"""The api role: both ports, the relay and the queue status announcer, in one process."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
import uvicorn
from starlette.types import ASGIApp

from api.bridge.announcer import Announcer
from api.bridge.waiting_room import WaitingRoom
from api.control import control_app
from api.crawler.app import CrawlerApp
from api.crawler.page_cache import PageCache
from api.monitor import STATEMENT_TIMEOUT_S, Monitor
from api.relay import Relay
from api.services import Services
from rota.domain.errors import OutageError
from rota.domain.settings import Settings
from rota.origin.client import OriginClient
from rota.process.config import require
from rota.process.lifecycle import in_background, run_together
from rota.process.ports import listen
from rota.store.database import Database
from rota.store.live_settings import LiveSettings
from rota.store.metrics.flusher import Flusher
from rota.store.notifications import Listener
from rota.store.schema import check_schema
from rota.store.serving import PageReader
from workflows.client import connect

SHUTDOWN_GRACE_S = 5
# Longer than the 60 s of common load balancers, so that they close an idle connection first.
KEEP_ALIVE_S = 75

log = structlog.get_logger()


def check_api_settings(settings: Settings) -> None:
    require(
        settings,
        "domains",
        "database.url",
        "temporal.address",
        "auth.admin_token",
        "auth.fleet_password",
    )


@contextmanager
def listening_sockets(
    settings: Settings, *, is_shared: bool = False
) -> Iterator[tuple[socket.socket, socket.socket]]:
    server = settings.server
    with (
        listen(
            server.host, server.control_port, "server.control_port", is_shared=is_shared
        ) as control,
        listen(
            server.host, server.crawler_port, "server.crawler_port", is_shared=is_shared
        ) as crawler,
    ):
        yield control, crawler


async def run_api(settings: Settings, *, shares_ports: bool = False) -> None:
    check_api_settings(settings)
    server = settings.server
    with listening_sockets(settings, is_shared=shares_ports) as (control_socket, crawler_socket):
        async with (
            Database(settings.database) as database,
            PageReader(database, settings.database.pool_size) as reader,
            Database(settings.database, STATEMENT_TIMEOUT_S, database.meter) as patient_database,
            OriginClient(settings, database.meter) as origin,
        ):
            temporal, listener = await connect(settings.temporal, lazy=True), Listener(database)
            live = LiveSettings(settings)
            try:
                await check_schema(database)
                await live.start(database)
            except OutageError as error:
                # Stay up: crawlers get the origin until the database is back.
                log.warning("database_unready", cause=str(error))
            cache = PageCache(reader, listener, live.current)
            live.subscribe(cache.configure)
            crawler = CrawlerApp(live, database, cache, origin)
            services = Services(
                live,
                database,
                temporal,
                WaitingRoom(listener),
                cache,
                crawler.metering,
                Flusher(database, "api"),
                Monitor(patient_database, live),
            )
            relay = Relay(services, listener)
            announcers = [Announcer(live.current, database, listener)] if settings.mqtt.url else []
            log.info(
                "api_started", control_port=server.control_port, crawler_port=server.crawler_port
            )
            # They outlast the servers, so that the last answers are counted too.
            async with in_background(services.flusher.run()), in_background(crawler.metering.run()):
                await run_together(
                    _serve(control_app(services), control_socket),
                    _serve(crawler, crawler_socket, proxy_headers=False),
                    crawler.aftermath.run(),
                    live.run(database, listener),
                    services.monitor.run(),
                    listener.run(),
                    relay.run(),
                    services.waiting_room.stay_open(),
                    *(announcer.run() for announcer in announcers),
                )


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has two servers, and handles signals for both.


async def _serve(app: ASGIApp, listening: socket.socket, *, proxy_headers: bool = True) -> None:
    server = _Server(
        uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            proxy_headers=proxy_headers,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
        )
    )
    serving = asyncio.create_task(server.serve([listening]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        await serving

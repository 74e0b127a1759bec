"""Publishes the queue's status over MQTT, which is the only way that a stock worker finds us."""

import asyncio
import time
from contextlib import suppress

import aiomqtt
import structlog

from api.bridge.broker import StatusTopic, broker_client
from api.bridge.common import bridge_hostname
from rota.domain.errors import OutageError
from rota.domain.events import EventKind
from rota.domain.pausing import QueueStatus, pause_of, queue_status
from rota.domain.settings import Settings
from rota.domain.settings.deployment import Broker
from rota.domain.text import one_line
from rota.process.lifecycle import run_together
from rota.store.database import Database
from rota.store.holds import read_holds
from rota.store.notifications import Channel, Listener
from rota.store.pauses import read_pauses
from rota.store.queue import has_due_jobs

MIN_GAP_S = 1
# No notification tells of a queue that runs empty, an incident's end, or a database going down.
LOOK_AGAIN_S = 1
READ_LIMIT_S = 5
FIRST_RECONNECT_WAIT_S = 0.25
MAX_RECONNECT_WAIT_S = 10

_DUE_NOW_KINDS = frozenset({EventKind.CHANGE, EventKind.ASK})

log = structlog.get_logger()


class Announcer:
    def __init__(self, settings: Settings, database: Database, listener: Listener) -> None:
        assert settings.mqtt.url is not None
        self._broker = Broker.at(settings.mqtt.url.get_secret_value())
        self._log = log.bind(broker=f"{self._broker.host}:{self._broker.port}")
        self._database = database
        self._hostname = bridge_hostname(settings)
        self._topic = StatusTopic(self._hostname)
        self._sync_interval_s = settings.rotation.status_sync_interval.total_seconds()
        self._scopes: dict[str, bool] = {}
        self._hold_names: set[str] = set()
        self._woken = asyncio.Event()
        self._has_new_work = False
        self._reconnect_wait_s = FIRST_RECONNECT_WAIT_S
        self._last_failure: str | None = None
        listener.subscribe(Channel.PAUSES, lambda _: self._woken.set())
        listener.subscribe(Channel.OUTBOX, self._on_events)
        # A request is claimable only once it is offered, and a Temporal signal passes no outbox.
        listener.subscribe(Channel.OFFERS, lambda _: self._on_new_work())
        # A stock worker that got nothing claims again only when it is told to.
        listener.subscribe(Channel.LIMITS, lambda _: self._on_new_work())

    async def run(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        # A failed disconnection replaces the cancellation that caused it.
        while not task.cancelling():
            try:
                async with broker_client(self._broker) as client:
                    await self._topic.catch_up(client)
                    await run_together(self._topic.follow(client), self._announce(client))
            except Exception as error:  # Whatever goes wrong here, the bridge must go on.
                if not task.cancelling():
                    await self._back_off(error)

    def _on_events(self, kinds: str) -> None:
        if not _DUE_NOW_KINDS.isdisjoint(kinds.split(",")):
            self._on_new_work()

    def _on_new_work(self) -> None:
        self._has_new_work = True
        self._woken.set()

    async def _announce(self, client: aiomqtt.Client) -> None:
        published, sync_at = None, 0.0
        while True:
            self._woken.clear()
            has_new_work, self._has_new_work = self._has_new_work, False
            were_held = self._hold_names
            status = await self._read_status()
            # Held jobs count as queued, so the end of a hold changes no status.
            has_new_work |= not were_held <= self._hold_names
            if status != published or has_new_work or time.monotonic() >= sync_at:
                await self._topic.publish(client, status)
                if status != published:
                    self._log.info("queue_status_published", status=status)
                published, sync_at = status, time.monotonic() + self._sync_interval_s
                self._reconnect_wait_s, self._last_failure = FIRST_RECONNECT_WAIT_S, None
                await asyncio.sleep(MIN_GAP_S)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(LOOK_AGAIN_S, sync_at - time.monotonic())):
                        await self._woken.wait()

    async def _read_status(self) -> QueueStatus:
        """While PostgreSQL is down, the pauses that were last read still hold."""
        is_due = None
        with suppress(OutageError, TimeoutError):
            async with asyncio.timeout(READ_LIMIT_S):
                self._scopes = await read_pauses(self._database)
                self._hold_names = (await read_holds(self._database)).names
                is_due = await has_due_jobs(self._database)
        return queue_status(pause_of(self._hostname, self._scopes), is_due)

    async def _back_off(self, error: Exception) -> None:
        cause = one_line(str(error)) or type(error).__name__
        if cause != self._last_failure:
            self._last_failure = cause
            self._log.warning(
                "queue_status_unpublished",
                cause=cause,
                fix="check that the broker runs, and mqtt.url",
                exc_info=not isinstance(error, aiomqtt.MqttError),
            )
        await asyncio.sleep(self._reconnect_wait_s)
        self._reconnect_wait_s = min(2 * self._reconnect_wait_s, MAX_RECONNECT_WAIT_S)

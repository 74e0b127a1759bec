"""Delivers outbox rows to their rotations, at least once. Several relays may run."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import structlog

from api.services import Services
from rota.domain.errors import OutageError
from rota.domain.metrics.catalogue import SIGNALS
from rota.domain.rotation.facets import route_facet
from rota.process.lifecycle import within
from rota.store.notifications import Channel, Listener
from rota.store.outbox import (
    Delivery,
    has_background_events,
    mark_delivered,
    postpone_delivery,
    reserve_deliveries,
)
from workflows.client import CALL_TIMEOUT, has_timed_out, signal_name, signal_rotation, was_refused

# Small, so that a result never waits long behind a batch of admissions.
BATCH_SIZE = 32
RESERVED_FOR = CALL_TIMEOUT + timedelta(seconds=2)
# Picks up postponed rows, and covers for a lost notification.
IDLE_WAIT_S = 1
# Under a stream of results, this gathers them into fewer and fuller batches.
BATCH_GAP_S = 0.05
FIRST_RETRY_WAIT = timedelta(milliseconds=250)
MAX_RETRY_WAIT = timedelta(seconds=10)
# How long signals go without the route once Temporal has refused its search attribute.
ROUTELESS_S = 30

log = structlog.get_logger()


class Relay:
    def __init__(self, services: Services, listener: Listener) -> None:
        self._services = services
        self._woken = asyncio.Event()
        self._is_stalled = False
        self._has_background = False
        self._next_look_at = 0.0
        self._routeless_until = 0.0
        listener.subscribe(Channel.OUTBOX, lambda _: self._woken.set())

    async def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                if await self._deliver_batch() == BATCH_SIZE:
                    continue
                # Nothing announces that there is room for more background events.
                is_held_up = await self._is_held_up()
            except OutageError as error:
                if not self._is_stalled:
                    log.warning("relay_stalled", cause=str(error))
                self._is_stalled = True
                await asyncio.sleep(IDLE_WAIT_S)
                continue
            await asyncio.sleep(BATCH_GAP_S)
            with suppress(TimeoutError):
                await within(self._woken.wait(), BATCH_GAP_S if is_held_up else IDLE_WAIT_S)

    async def _is_held_up(self) -> bool:
        if time.monotonic() >= self._next_look_at:
            self._has_background = await has_background_events(self._services.database)
            self._next_look_at = time.monotonic() + IDLE_WAIT_S
        return self._has_background

    async def _deliver_batch(self) -> int:
        database = self._services.database
        batch = await reserve_deliveries(database, BATCH_SIZE, RESERVED_FOR)
        failures = await asyncio.gather(*map(self._signal, batch))
        delivered = []
        for delivery, failure in zip(batch, failures, strict=True):
            if failure:
                wait = FIRST_RETRY_WAIT * 2 ** min(delivery.deliveries, 10)
                await postpone_delivery(database, delivery.id, min(wait, MAX_RETRY_WAIT))
            else:
                delivered.append(delivery.id)
        if delivered:
            await mark_delivered(database, delivered)
            if self._is_stalled:
                log.info("relay_resumed")
            self._is_stalled = False
        elif failures and failures[0]:
            raise failures[0]
        return len(batch)

    async def _signal(self, delivery: Delivery) -> OutageError | None:
        meter, name = self._services.database.meter, signal_name(delivery.kind)
        try:
            await self._send_with_route(delivery)
        except OutageError as error:
            meter.count(SIGNALS, name, "timed_out" if has_timed_out(error) else "failed")
            return error
        meter.count(SIGNALS, name, "ok")
        return None

    async def _send_with_route(self, delivery: Delivery) -> None:
        """A rotation that starts with its route is spared an upsert."""
        if time.monotonic() < self._routeless_until:
            await self._send(delivery)
            return
        try:
            await self._send(delivery, route_facet(delivery.url, self._services.settings))
        except OutageError as error:
            if not was_refused(error):
                raise
            await self._send(delivery)
            self._routeless_until = time.monotonic() + ROUTELESS_S

    async def _send(self, delivery: Delivery, route: str | None = None) -> None:
        await signal_rotation(
            self._services.temporal,
            self._services.settings.temporal.task_queue,
            delivery.url,
            delivery.kind,
            delivery.id,
            delivery.summary,
            route,
        )

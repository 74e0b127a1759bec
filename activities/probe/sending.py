"""Sends probes in one turn, at a pace that the origin can check.

Sends are at least 1 / rate apart, and a slot rests that long after its answer. However the network
delays them, at most rate x w + concurrency can then arrive in any w seconds.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta

from rota.domain.errors import OutageError
from rota.domain.probe.pacing import Backoff, Rank
from rota.domain.probe.requests import Probe
from rota.domain.probe.signatures import Observation
from rota.domain.settings.probe import ProbeSettings
from rota.origin.client import OriginClient
from rota.origin.probes import observe
from rota.store.database import Database
from rota.store.probe.turns import Turn, end_turn, take_turn

# No batch begins later than this, so the canary never waits long for a sweep.
TURN_S = 1
LEASE_MARGIN_S = 2
# A longer wait for a turn is left to the caller, whose work may be cancelled meanwhile.
MAX_WAIT_S = 2


class Sender:
    def __init__(self, origin: OriginClient, probe: ProbeSettings, turn: Turn) -> None:
        self.began_at: datetime = turn.began_at
        self.backoff = Backoff(turn.backoff)
        self._origin = origin
        self._probe = probe
        self._gap_s = 1 / probe.rate_per_second
        self._slots: asyncio.Queue[float] = asyncio.Queue()
        """When each free slot may be used again."""
        self._next_send = self._quiet_until = self._last_answer = 0.0
        self._had_push_back = False

    @property
    def pause(self) -> timedelta:
        until = max(self._next_send, self._quiet_until, self._last_answer + self._gap_s)
        return timedelta(seconds=max(0, until - time.monotonic()))

    async def send(self, probes: Sequence[Probe]) -> list[Observation]:
        """Observes as many of the first probes as fit in the turn: one batch at least."""
        size, ends_at = self._probe.concurrency, time.monotonic() + TURN_S
        for _ in range(size):
            self._slots.put_nowait(0)
        sent: list[asyncio.Task[Observation]] = []
        began, batch = 0.0, probes[:0]
        async with asyncio.TaskGroup() as tasks:
            for start in range(0, len(probes), size):
                batch = probes[start : start + size]
                for place, probe in enumerate(batch):
                    await self._wait_for_slot()
                    began = began if place else time.monotonic()
                    self._next_send = time.monotonic() + self._gap_s
                    sent.append(tasks.create_task(self._observe(probe)))
                await _sleep_until(min(self._next_send, ends_at))
                if len(sent) == len(probes) or time.monotonic() >= ends_at:
                    break
                self._close_batch(began, len(batch))
                if max(self._next_send, self._quiet_until) >= ends_at:
                    batch = probes[:0]
                    break
        if batch or self._had_push_back:
            self._close_batch(began, len(batch))
        return [task.result() for task in sent]

    def _close_batch(self, began: float, size: int) -> None:
        seconds = self.backoff.batch_seconds(size, self._had_push_back, self._probe)
        self._next_send, self._had_push_back = max(self._next_send, began + seconds), False

    async def _wait_for_slot(self) -> None:
        await _sleep_until(max(await self._slots.get(), self._next_send))

    async def _observe(self, probe: Probe) -> Observation:
        observation = await observe(self._origin, probe, self._probe)
        self._last_answer = now = time.monotonic()
        self._had_push_back |= observation.is_push_back
        self._quiet_until = max(self._quiet_until, now + observation.retry_after_s)
        self._slots.put_nowait(now + self._gap_s)
        return observation


@asynccontextmanager
async def probing_turn(
    database: Database, origin: OriginClient, probe: ProbeSettings, rank: Rank
) -> AsyncIterator[Sender | timedelta]:
    """A sender, or how long to wait before asking again."""
    # The last batch may wait for its slots, and then for its answers.
    batch_s = probe.concurrency / probe.rate_per_second + 2 * probe.request_timeout.total_seconds()
    lasting = timedelta(seconds=TURN_S + batch_s + LEASE_MARGIN_S)
    gives_up_at = time.monotonic() + MAX_WAIT_S
    while not isinstance(turn := await take_turn(database, rank, lasting), Turn):
        if time.monotonic() + turn.total_seconds() > gives_up_at:
            yield turn
            return
        await asyncio.sleep(turn.total_seconds())
    sender = Sender(origin, probe, turn)
    try:
        yield sender
    finally:
        with suppress(OutageError):  # The lease runs out instead.
            await end_turn(database, turn, sender.backoff.factor, sender.pause)


async def _sleep_until(instant: float) -> None:
    """A loop, because an event loop's timer may fire early."""
    while (left_s := instant - time.monotonic()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(left_s)

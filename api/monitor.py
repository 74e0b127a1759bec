"""Keeps the census fresh, samples the gauges into the rollups, and deletes the old ones."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from rota.domain.errors import OutageError
from rota.domain.metrics.catalogue import METRICS, ROLE_UP
from rota.process.lifecycle import run_together
from rota.store.database import Database
from rota.store.live_settings import LiveSettings
from rota.store.metrics.census import take_census
from rota.store.metrics.gauges import read_gauges
from rota.store.metrics.rollups import delete_old_rollups, set_gauges
from rota.store.metrics.traffic import delete_old_traffic

INTERVAL_S = 5
PRUNE_INTERVAL_S = 600
# Counting ten million targets takes a while.
STATEMENT_TIMEOUT_S = 300


class Monitor:
    """It runs in the api and not as a workflow, so that it still reports when Temporal is down."""

    def __init__(self, database: Database, live: LiveSettings) -> None:
        self._database = database
        self._live = live
        self._prune_at = 0.0

    async def run(self) -> None:
        # Apart, since a census that is slow or fails must leave no gap in the gauges' history.
        recount = partial(self.recount, is_forced=False)
        await run_together(_repeat(recount), _repeat(self._sample), _repeat(self._prune))

    async def recount(self, *, is_forced: bool) -> bool:
        return await take_census(self._database, self._live.current, is_forced=is_forced)

    async def _sample(self) -> None:
        async with self._database.autocommit() as connection:
            gauges = await read_gauges(connection, self._live.current, len(self._live.warnings()))
            # Each role reports for itself.
            await set_gauges(connection, [one for one in gauges if one.name != ROLE_UP.name])

    async def _prune(self) -> None:
        if time.monotonic() >= self._prune_at:
            self._prune_at = time.monotonic() + PRUNE_INTERVAL_S
            async with self._database.transaction() as connection:
                await delete_old_traffic(connection)
                await delete_old_rollups(connection, list(METRICS))


async def _repeat(chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        with suppress(OutageError):
            await chore()
        await asyncio.sleep(INTERVAL_S)

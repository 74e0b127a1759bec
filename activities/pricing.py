"""Upkeep's step that sets the price of a render. It signals no rotation: each reads it in turn."""

import asyncio

import structlog

from rota.domain.adaptive.allocation import Allocation
from rota.domain.adaptive.forecast import forecasts
from rota.domain.adaptive.learning import is_in_force
from rota.domain.adaptive.pricing import set_price, terms_of
from rota.domain.rotation.cadence import adaptive_evidence
from rota.domain.settings import Settings
from rota.store.allocations import Forecasts, read_allocation, sample_states, save_allocation
from rota.store.database import Database, read_clock

SAMPLE_SIZE = 5000
FORECAST_SAMPLE_SIZE = 1000

log = structlog.get_logger()


async def reprice(database: Database, settings: Settings) -> bool:
    """Whether it was time to. A change of the mode or the budget makes it so at once."""
    rotation = settings.rotation
    async with database.autocommit() as connection:
        previous, now = await read_allocation(connection), await read_clock(connection)
        is_current = previous and previous.terms == terms_of(rotation)
        if (
            previous
            and is_current
            and 0 <= now.timestamp() - previous.set_at < rotation.price_interval.total_seconds()
        ):
            return False
        states, count, now = await sample_states(connection, SAMPLE_SIZE)
    if not states:
        return False

    def work_out() -> tuple[Allocation, Forecasts]:
        sample = [adaptive_evidence(state, settings, now) for state in states]
        allocation = set_price(
            sample, count, previous, rotation, now.timestamp(), is_in_force=is_in_force(rotation)
        )
        thinned = sample[:: max(1, len(sample) // FORECAST_SAMPLE_SIZE)]
        return allocation, forecasts(thinned, count, allocation, rotation)

    allocation, forecast = await asyncio.to_thread(work_out)
    async with database.transaction() as connection:
        await save_allocation(connection, allocation, forecast)
    if allocation.warning:
        log.warning("budget_too_small", warning=allocation.warning)
    return True

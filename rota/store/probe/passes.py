"""Begins sweeps and canary passes: on request, on schedule, at an anchor or after a trip."""

from datetime import datetime

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.metrics.catalogue import PROBE_ANCHORS
from rota.domain.operations import OperationKind, OperationState
from rota.domain.probe.anchors import ProbeMemory, decide_anchor
from rota.domain.probe.clock import latest_canary
from rota.domain.probe.passes import Cause, Pass
from rota.domain.settings.probe import ProbeSettings
from rota.store.database import Database, meter_of, read_clock
from rota.store.operations import begin_operation, end_operation, read_operation
from rota.store.probe.memory import changing_memory, keep_ended_pass

SCHEDULE = "the schedule"

log = structlog.get_logger()


async def begin_pass(
    database: Database, kind: OperationKind, new: Pass, author: str, probe: ProbeSettings
) -> bool:
    """False if one of that kind is running."""
    async with database.transaction() as connection, changing_memory(connection) as memory:
        return await _begin(connection, memory, kind, new, author, probe)


async def begin_reseed(
    connection: AsyncConnection, not_before: datetime | None, probe: ProbeSettings
) -> None:
    async with changing_memory(connection) as memory:
        await _cancel_sweep(connection, "a reseed replaced it")
        reseed = Pass(cause=Cause.RESEED, not_before=not_before)
        await _begin(connection, memory, OperationKind.SWEEP, reseed, "the canary", probe)


async def begin_due_sweep(
    database: Database, probe: ProbeSettings, *, is_tick: bool, is_startup: bool = False
) -> bool:
    """Called by the schedule, by a worker that starts, and by a sweep that has ended."""
    if not probe.working_rules:
        return False
    async with database.transaction() as connection, changing_memory(connection) as memory:
        sweep = await read_operation(connection, OperationKind.SWEEP)
        sweep = sweep if sweep and sweep.is_running else None
        running = Pass.model_validate(sweep.data) if sweep else None
        decision = decide_anchor(
            memory,
            running,
            probe,
            await read_clock(connection),
            is_startup=is_startup,
            is_failing=bool(sweep and sweep.failures),
        )
        for outcome in decision.outcomes:
            log.info("probe_anchor", outcome=outcome)
            meter_of(connection).count(PROBE_ANCHORS, outcome)
        if decision.begins_pass:
            await _cancel_sweep(connection, "an anchor replaced it")
            new = Pass(cause=Cause.ANCHOR, anchor_at=memory.anchor_at)
            if running and running.cause is Cause.RESEED:
                new.not_before = running.not_before
        elif (probe.mode == "interval" and is_tick) or (
            # With no URLs, sweeps that ran back to back would spin.
            probe.mode == "continuous" and (is_tick or is_startup or memory.url_count)
        ):
            new = Pass(cause=Cause.SCHEDULE)
        else:
            return False
        return await _begin(connection, memory, OperationKind.SWEEP, new, SCHEDULE, probe)


async def begin_due_canary(database: Database, probe: ProbeSettings) -> bool:
    if not probe.working_rules:
        return False
    async with database.transaction() as connection, changing_memory(connection) as memory:
        due_at = latest_canary(probe, await read_clock(connection))
        # With no windows, the Temporal Schedule itself has the canary's interval.
        is_done = memory.canary_due_at and due_at and due_at <= memory.canary_due_at
        if due_at is None or (probe.canary.schedule and is_done):
            return False
        memory.canary_due_at = due_at
        new = Pass(cause=Cause.SCHEDULE)
        return await _begin(connection, memory, OperationKind.CANARY, new, SCHEDULE, probe)


async def _cancel_sweep(connection: AsyncConnection, why: str) -> None:
    await end_operation(connection, OperationKind.SWEEP, "", OperationState.CANCELLED, why)


async def _begin(
    connection: AsyncConnection,
    memory: ProbeMemory,
    kind: OperationKind,
    new: Pass,
    author: str,
    probe: ProbeSettings,
) -> bool:
    if last := await read_operation(connection, kind):
        if last.is_running:
            return False
        await keep_ended_pass(connection, last)
    new.dry_run = new.dry_run or probe.dry_run
    if kind is OperationKind.SWEEP:
        new.expected_urls, new.previous_started_at = memory.url_count, memory.last_started_at
        if new.writes_baselines(probe):
            memory.last_started_at = await read_clock(connection)
    return await begin_operation(connection, kind, "", new, author)

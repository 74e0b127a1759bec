"""Keeps the Temporal Schedules that start periodic workflows, even if Temporal loses them."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import structlog
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleIntervalSpec,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleUpdate,
)
from temporalio.service import RPCError, RPCStatusCode

from rota.domain.messages import UPKEEP_WORKFLOW
from rota.domain.settings import Settings
from rota.domain.text import one_line
from rota.domain.times import format_duration
from workflows.client import CALL_TIMEOUT

MAX_CHECK_INTERVAL = timedelta(seconds=30)
# The least that Temporal allows. Runs that an outage missed are not made up for.
CATCH_UP_WINDOW = timedelta(seconds=10)
UPKEEP_TIME_LIMIT = timedelta(minutes=30)

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class WantedSchedule:
    name: str
    workflow: str
    every: timedelta
    time_limit: timedelta
    """Runs never overlap, so one that hangs blocks all later ones until this ends it."""

    @property
    def interval(self) -> timedelta:
        """Temporal counts in whole seconds."""
        return timedelta(seconds=math.ceil(self.every.total_seconds()))


def wanted_schedules(settings: Settings) -> list[WantedSchedule]:
    return [WantedSchedule("upkeep", UPKEEP_WORKFLOW, settings.upkeep.interval, UPKEEP_TIME_LIMIT)]


def schedule_id(name: str, task_queue: str) -> str:
    return f"{name}:{task_queue}"


async def keep_schedules(client: Client, task_queue: str, wanted: Sequence[WantedSchedule]) -> None:
    """Runs until it is cancelled. Every worker may run it."""
    pause = min([MAX_CHECK_INTERVAL, *(schedule.interval for schedule in wanted)])
    failing: set[str] = set()
    while True:
        for schedule in wanted:
            try:
                await _ensure(client, task_queue, schedule)
                failing.discard(schedule.name)
            except (RuntimeError, RPCError) as error:
                if schedule.name not in failing:
                    log.warning("schedule_not_kept", name=schedule.name, cause=one_line(str(error)))
                failing.add(schedule.name)
        await asyncio.sleep(pause.total_seconds())


async def _ensure(client: Client, task_queue: str, wanted: WantedSchedule) -> None:
    handle = client.get_schedule_handle(schedule_id(wanted.name, task_queue))
    schedule = Schedule(
        action=ScheduleActionStartWorkflow(
            wanted.workflow,
            id=handle.id,
            task_queue=task_queue,
            execution_timeout=wanted.time_limit,
        ),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(wanted.interval)]),
        policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.SKIP, catchup_window=CATCH_UP_WINDOW),
    )
    every = format_duration(wanted.interval)
    try:
        current = (await handle.describe(rpc_timeout=CALL_TIMEOUT)).schedule
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        with suppress(ScheduleAlreadyRunningError):  # Another worker was quicker.
            await client.create_schedule(handle.id, schedule, rpc_timeout=CALL_TIMEOUT)
            log.info("schedule_created", name=wanted.name, every=every)
        return
    if _essentials(current) != _essentials(schedule):
        # An operator's pause is part of the state, and stays.
        await handle.update(
            lambda found: ScheduleUpdate(replace(schedule, state=found.description.schedule.state)),
            rpc_timeout=CALL_TIMEOUT,
        )
        log.info("schedule_updated", name=wanted.name, every=every)


def _essentials(schedule: Schedule) -> tuple[object, ...]:
    """What Rota sets. The server fills in much else, so whole schedules never compare equal."""
    action = schedule.action
    assert isinstance(action, ScheduleActionStartWorkflow)
    intervals = [interval.every for interval in schedule.spec.intervals]
    return intervals, schedule.policy, action.workflow, action.execution_timeout

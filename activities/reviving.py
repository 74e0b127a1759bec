"""Wakes every rotation, a batch at a time."""

from activities.steps import StepContext
from rota.store.operations import committing_step
from rota.store.revival import Revival, wake_some


async def step_revival(context: StepContext, revival: Revival) -> None:
    async with committing_step(context.database, context.operation, revival) as step:
        if not await wake_some(step.connection, revival):
            step.end()

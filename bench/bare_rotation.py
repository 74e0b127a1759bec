"""The least that a rotation could cost: a timer, a signal and two empty local activities a cycle.

As a program it is the worker. It prints the id of each workflow that wants its signal, and an
empty line for each signal that was applied.
"""

import sys
from datetime import timedelta

from temporalio import activity, workflow

TIMEOUT = timedelta(seconds=30)


@activity.defn
async def offer() -> None:
    print(activity.info().workflow_id, flush=True)


@activity.defn
async def settle() -> None:
    print(flush=True)


@workflow.defn
class Bare:
    def __init__(self):
        self.has_result = False

    @workflow.run
    async def run(self, wait_ms: int, cycles_per_run: int) -> None:
        for _ in range(cycles_per_run):
            await workflow.sleep(timedelta(milliseconds=wait_ms))
            await workflow.execute_local_activity(offer, start_to_close_timeout=TIMEOUT)
            await workflow.wait_condition(lambda: self.has_result)
            self.has_result = False
            await workflow.execute_local_activity(settle, start_to_close_timeout=TIMEOUT)
        workflow.continue_as_new(args=[wait_ms, cycles_per_run])

    @workflow.signal
    def result(self) -> None:
        self.has_result = True


async def main(address, task_queue, cached_workflows):
    from temporalio.client import Client
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    await Worker(
        await Client.connect(address),
        task_queue=task_queue,
        workflows=[Bare],
        activities=[offer, settle],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=int(cached_workflows),
    ).run()


if __name__ == "__main__":
    import uvloop

    uvloop.run(main(*sys.argv[1:]))

"""Gives every running operation a workflow: when it begins, and again if Temporal loses it."""

import asyncio
from contextlib import suppress

import structlog
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from rota.domain.errors import OutageError
from rota.domain.messages import OperationRef
from rota.domain.operations import Operation, operation_workflow_id
from rota.domain.text import one_line
from rota.process.lifecycle import within
from rota.store.database import Database
from rota.store.notifications import Channel, Listener
from rota.store.operations import running_operations
from workflows.client import CALL_TIMEOUT
from workflows.operations import OPERATION_WORKFLOWS

CHECK_INTERVAL_S = 15

log = structlog.get_logger()


class Starter:
    """Every worker runs one."""

    def __init__(
        self, client: Client, task_queue: str, database: Database, listener: Listener
    ) -> None:
        self._client = client
        self._task_queue = task_queue
        self._database = database
        self._begun: set[str] = set()
        self._woken = asyncio.Event()
        listener.subscribe(Channel.OPERATIONS, self._note)

    async def run(self) -> None:
        while True:
            self._woken.clear()
            begun, self._begun = self._begun, set()
            try:
                async with self._database.autocommit() as connection:
                    running = await running_operations(connection)
                for operation in running:
                    await self._start(operation, f"{operation.kind} {operation.key}" in begun)
            except (OutageError, RuntimeError, RPCError) as error:
                log.warning("operations_not_started", cause=one_line(str(error)))
            with suppress(TimeoutError):
                await within(self._woken.wait(), CHECK_INTERVAL_S)

    def _note(self, name: str) -> None:
        self._begun.add(name)
        self._woken.set()

    async def _start(self, operation: Operation, has_just_begun: bool) -> None:
        # Without the signal, the last operation's run could swallow the start as it closes.
        await self._client.start_workflow(
            OPERATION_WORKFLOWS[operation.kind].__name__,
            OperationRef(operation.kind, operation.key),
            id=operation_workflow_id(operation.kind, operation.key or self._task_queue),
            task_queue=self._task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_signal="wake" if has_just_begun else None,
            rpc_timeout=CALL_TIMEOUT,
        )

"""Gives every running operation and incident a workflow, and again if Temporal loses it."""

import asyncio
from contextlib import suppress

import structlog
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from rota.domain.errors import OutageError
from rota.domain.incidents import records
from rota.domain.messages import IncidentRef, OperationRef
from rota.domain.operations import Operation, operation_workflow_id
from rota.domain.text import markdown_text, one_line
from rota.process.lifecycle import within
from rota.store.database import Database
from rota.store.incidents import active_incidents, read_incident
from rota.store.notifications import Channel, Listener
from rota.store.operations import running_operations
from workflows.client import CALL_TIMEOUT
from workflows.incident import Incident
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
        self._changed_incidents: set[int] = set()
        self._woken = asyncio.Event()
        listener.subscribe(Channel.OPERATIONS, self._note)
        listener.subscribe(Channel.INCIDENTS, self._note_incident)

    async def run(self) -> None:
        while True:
            self._woken.clear()
            begun, self._begun = self._begun, set()
            changed, self._changed_incidents = self._changed_incidents, set()
            try:
                async with self._database.autocommit() as connection:
                    running = await running_operations(connection)
                    incidents = {one.id: one for one in await active_incidents(connection)}
                    for ended_id in changed - incidents.keys():
                        if ended := await read_incident(connection, ended_id):
                            incidents[ended_id] = ended
                for incident in incidents.values():
                    await self._start_incident(incident, incident.id in changed)
                for operation in running:
                    await self._start(operation, f"{operation.kind} {operation.key}" in begun)
            except (OutageError, RuntimeError, RPCError) as error:
                log.warning("operations_not_started", cause=one_line(str(error)))
            with suppress(TimeoutError):
                await within(self._woken.wait(), CHECK_INTERVAL_S)

    def _note(self, name: str) -> None:
        self._begun.add(name)
        self._woken.set()

    def _note_incident(self, incident_id: str) -> None:
        self._changed_incidents.update([int(incident_id)] if incident_id else ())
        self._woken.set()

    async def _start_incident(self, incident: records.Incident, has_changed: bool) -> None:
        handle = await self._client.start_workflow(
            Incident.run,
            IncidentRef(incident.id),
            id=records.hold_name(incident.id),
            task_queue=self._task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_signal="wake" if has_changed else None,
            static_summary=markdown_text(one_line(f"Many bad pages: {incident.scope}", 90)),
            rpc_timeout=CALL_TIMEOUT,
        )
        # The numbers start again with each database, so the id may be held by a leftover run.
        found = await handle.describe(rpc_timeout=CALL_TIMEOUT)
        if found.task_queue != self._task_queue:
            await handle.terminate(reason="it is on another task queue", rpc_timeout=CALL_TIMEOUT)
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

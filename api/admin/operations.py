"""How the admin API shows long work."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel

from api.admin.common import Instant
from rota.domain.operations import Operation, OperationKind, OperationState, operation_workflow_id
from rota.domain.settings import Settings
from workflows.client import workflow_link


class Started(BaseModel):
    workflow_id: str
    workflow_link: str | None


class OperationView(Started):
    state: OperationState
    author: str
    started_at: Instant
    updated_at: Instant
    finished_at: Instant | None
    error: str | None


def started(kind: OperationKind, key: str, settings: Settings) -> Started:
    name = operation_workflow_id(kind, key or settings.temporal.task_queue)
    return Started(workflow_id=name, workflow_link=workflow_link(settings.temporal, name))


def operation_fields(operation: Operation, settings: Settings) -> dict[str, Any]:
    """Its own data, and all that an `OperationView` has."""
    handle = started(operation.kind, operation.key, settings)
    return {**asdict(operation), **operation.data, **handle.model_dump()}

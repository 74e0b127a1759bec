"""Retires the discovered URLs under a prefix."""

from pydantic import ConfigDict

from api.admin.common import Author, admin_router
from api.admin.operations import OperationView, Started, operation_fields, started
from api.services import UsesServices
from rota.domain.errors import ConflictError, NotFoundError
from rota.domain.operations import OperationKind, OperationState
from rota.domain.sitemaps.purge import Purge, PurgeRequest, plan_purge
from rota.store.operations import begin_operation, end_operation, read_operation

router = admin_router()


class PurgeView(Purge, OperationView):
    model_config = ConfigDict(extra="ignore")


@router.post("/purge", status_code=202)
async def start_purge(asked: PurgeRequest, services: UsesServices, author: Author) -> Started:
    """Only counts, unless `dry_run` is false."""
    purge = plan_purge(asked, services.settings)
    async with services.database.transaction() as connection:
        if not await begin_operation(connection, OperationKind.PURGE, "", purge, author):
            raise ConflictError("a purge is running; wait for it, or cancel it")
    return started(OperationKind.PURGE, "", services.settings)


@router.get("/purge")
async def purge_progress(services: UsesServices) -> PurgeView:
    """The latest purge."""
    async with services.database.autocommit() as connection:
        purge = await read_operation(connection, OperationKind.PURGE)
    if purge is None:
        raise NotFoundError("there has been no purge")
    return PurgeView(**operation_fields(purge, services.settings))


@router.delete("/purge", status_code=204)
async def cancel_purge(services: UsesServices) -> None:
    """What it has retired stays retired."""
    async with services.database.autocommit() as connection:
        if not await end_operation(connection, OperationKind.PURGE, "", OperationState.CANCELLED):
            raise ConflictError("no purge is running")

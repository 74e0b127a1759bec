"""Retires the discovered URLs under a prefix."""

from pydantic import ConfigDict

from api.admin.common import Author, admin_router
from api.admin.operations import (
    OperationView,
    Started,
    begin,
    cancel,
    latest_fields,
)
from api.services import UsesServices
from rota.domain.operations import OperationKind
from rota.domain.sitemaps.purge import Purge, PurgeRequest, plan_purge

router = admin_router()


class PurgeView(Purge, OperationView):
    model_config = ConfigDict(extra="ignore")


@router.post("/purge", status_code=202)
async def start_purge(asked: PurgeRequest, services: UsesServices, author: Author) -> Started:
    """Only counts, unless `dry_run` is false."""
    purge = plan_purge(asked, services.settings)
    refusal = "a purge is running; wait for it, or cancel it"
    return await begin(services, OperationKind.PURGE, purge, author, if_running=refusal)


@router.get("/purge")
async def purge_progress(services: UsesServices) -> PurgeView:
    """The latest purge."""
    fields = await latest_fields(services, OperationKind.PURGE, if_none="there has been no purge")
    return PurgeView(**fields)


@router.delete("/purge", status_code=204)
async def cancel_purge(services: UsesServices) -> None:
    """What it has retired stays retired."""
    await cancel(services, OperationKind.PURGE)

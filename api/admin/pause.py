"""Pauses and resumes grants, on every bridge or on one."""

from typing import Annotated

from pydantic import AfterValidator, StrictBool

from api.admin.common import AdminRequest, Author, admin_router
from api.bridge.pausing import PauseAnswer, change_pause
from api.services import UsesServices
from rota.domain.pausing import ALL, normalise_scope

router = admin_router()


class NewPause(AdminRequest):
    paused: StrictBool | None
    scope: Annotated[str, AfterValidator(normalise_scope)] = ALL


@router.post("/pause")
async def set_pause(new: NewPause, services: UsesServices, author: Author) -> PauseAnswer:
    """Set a scope, or unset it with null. A hostname's value beats that of `all`."""
    return await change_pause(services, new.scope, new.paused, author)

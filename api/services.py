"""What the routes of the control port share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from temporalio.client import Client

from api.bridge.intake import Intake
from api.bridge.waiting_room import WaitingRoom
from api.crawler.page_cache import PageCache
from rota.domain.settings import Settings
from rota.store.database import Database


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    temporal: Client
    waiting_room: WaitingRoom
    intake: Intake
    page_cache: PageCache
    """A route that makes a page wrong evicts it here before it replies."""


async def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


UsesServices = Annotated[Services, Depends(services_of)]

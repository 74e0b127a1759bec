"""What the routes of the control port share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from temporalio.client import Client

from rota.domain.settings import Settings
from rota.store.database import Database


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    temporal: Client


async def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


UsesServices = Annotated[Services, Depends(services_of)]

"""What all admin routes have in common."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from api.auth import require_admin
from api.request_bodies import guarded_route
from rota.domain.errors import UrlsRejectedError
from rota.domain.settings import Settings
from rota.domain.text import storable
from rota.domain.times import format_instant
from rota.domain.urls import BadUrlError, Location, locate

AUTHOR = "the admin API"
MAX_URLS_PER_REQUEST = 10_000
MAX_BODY_BYTES = 32 * 1024 * 1024

Instant = Annotated[
    datetime,
    PlainSerializer(format_instant, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
UrlList = Annotated[list[str], Field(max_length=MAX_URLS_PER_REQUEST)]


class AdminRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")


class OneUrl(AdminRequest):
    url: str


class Rejection(BaseModel):
    url: str
    reason: str


def admin_router() -> APIRouter:
    return APIRouter(
        prefix="/admin", route_class=guarded_route(require_admin, MAX_BODY_BYTES), tags=["admin"]
    )


def refused(raw: str, reason: object) -> UrlsRejectedError:
    return UrlsRejectedError([{"url": storable(raw), "reason": str(reason)}])


def locate_or_refuse(raw: str, settings: Settings) -> Location:
    try:
        return locate(raw, settings)
    except BadUrlError as error:
        raise refused(raw, error) from None


async def sift_urls(
    raw_urls: Sequence[str], settings: Settings, canonical: Callable[[str, Settings], str]
) -> tuple[list[str], list[Rejection]]:
    """The URLs that `canonical` takes, and the reasons for the others."""

    def sift() -> tuple[list[str], list[Rejection]]:
        urls, rejected = [], []
        for raw in raw_urls:
            try:
                urls.append(canonical(raw, settings))
            except BadUrlError as error:
                rejected.append(Rejection(url=storable(raw), reason=str(error)))
        return urls, rejected

    # Ten thousand URLs would hold up the crawlers that this process serves.
    return await asyncio.to_thread(sift)

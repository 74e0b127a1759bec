"""Takes the URLs that an admin request names, or says why not."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from api.admin.common import AdminRequest
from api.failures import Rejection
from rota.domain.errors import UrlsRejectedError
from rota.domain.settings import Settings
from rota.domain.sitemaps.entries import sitemap_address
from rota.domain.text import storable
from rota.domain.urls import BadUrlError, Location, locate

MAX_URLS_PER_REQUEST = 10_000

UrlList = Annotated[list[str], Field(max_length=MAX_URLS_PER_REQUEST)]


class OneUrl(AdminRequest):
    url: str


def refused(raw: str, reason: object) -> UrlsRejectedError:
    return UrlsRejectedError([{"url": storable(raw), "reason": str(reason)}])


def locate_or_refuse(raw: str, settings: Settings) -> Location:
    try:
        return locate(raw, settings)
    except BadUrlError as error:
        raise refused(raw, error) from None


def address_or_refuse(raw: str) -> str:
    try:
        return sitemap_address(raw)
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

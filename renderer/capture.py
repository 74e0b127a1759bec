"""Turns a finished page into a variant."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from renderer.scripts import load
from rota.domain.fleet.wire import Outcome, Variant
from rota.domain.settings import Settings
from rota.domain.settings.renderer import PageSettings
from rota.domain.urls import locate

Evaluate = Callable[..., Awaitable[Any]]
POSTED = ("etag", "last-modified", "link", "x-robots-tag", "retry-after", "cache-control", "vary")


@dataclass(frozen=True)
class Landing:
    url: str
    final_url: str
    status: int
    headers: Mapping[str, str]
    is_listed: bool


def posted_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name in POSTED}


async def has_verdict(
    evaluate: Evaluate, landing: Landing, page: PageSettings, settings: Settings
) -> bool:
    return landing.status != 200


async def capture(
    evaluate: Evaluate, landing: Landing, page: PageSettings, settings: Settings
) -> tuple[Variant, str | None]:
    html = await evaluate(load("snapshot"))
    moved = locate(landing.final_url, settings).url != landing.url
    headers = posted_headers(landing.headers) | {"content-type": "text/html; charset=utf-8"}
    return Variant(
        outcome=Outcome.RENDERED,
        status_code=200,
        is_indexable=True,
        headers=headers,
        redirected_to=landing.final_url if moved else None,
    ), html

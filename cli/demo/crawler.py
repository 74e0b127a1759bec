"""A crawler that runs no JavaScript, for the tour to look through."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
from selectolax.lexbor import LexborHTMLParser

from rota.domain.errors import RotaError

USER_AGENT = "Mozilla/5.0 (compatible; DemoBot/1.0)"
WAIT_LIMIT_S = 60
POLL_S = 0.1

Found = TypeVar("Found")


@dataclass(frozen=True)
class View:
    url: str
    source: str
    text: str

    def is_cached_with(self, text: str) -> bool:
        return self.source == "cache" and text in self.text


async def crawl(url: str) -> View:
    headers = {"user-agent": USER_AGENT, "x-rota-debug": "1"}
    async with aiohttp.request("GET", url, headers=headers) as response:
        page = LexborHTMLParser(await response.text())
    page.strip_tags(["head", "script"])
    words = [line for line in page.text(separator="\n", strip=True).splitlines() if line]
    return View(url, response.headers.get("x-rota-source", "origin"), " | ".join(words))


async def crawl_until_cached(url: str, text: str) -> View:
    async def cached() -> View | None:
        view = await crawl(url)
        return view if view.is_cached_with(text) else None

    return await until(cached, f"no page showed {text}")


async def until(check: Callable[[], Awaitable[Found | None]], failure: str) -> Found:
    try:
        async with asyncio.timeout(WAIT_LIMIT_S):
            while True:
                if found := await check():
                    return found
                await asyncio.sleep(POLL_S)
    except TimeoutError:
        raise RotaError(
            f"{failure} in {WAIT_LIMIT_S}s; run the demo with --data DIR, "
            "and read the logs in DIR/logs"
        ) from None

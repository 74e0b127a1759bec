"""A crawler that runs no JavaScript, for the tour to look through."""

import asyncio
from dataclasses import dataclass

import aiohttp
from selectolax.lexbor import LexborHTMLParser

from rota.domain.errors import RotaError

USER_AGENT = "Mozilla/5.0 (compatible; DemoBot/1.0)"
RENDER_LIMIT_S = 60
POLL_S = 0.1


@dataclass(frozen=True)
class View:
    url: str
    source: str
    text: str


async def crawl(url: str) -> View:
    headers = {"user-agent": USER_AGENT, "x-rota-debug": "1"}
    async with aiohttp.request("GET", url, headers=headers) as response:
        page = LexborHTMLParser(await response.text())
    page.strip_tags(["head", "script"])
    words = [line for line in page.text(separator="\n", strip=True).splitlines() if line]
    return View(url, response.headers.get("x-rota-source", "origin"), " | ".join(words))


async def crawl_until_cached(url: str, text: str) -> View:
    try:
        async with asyncio.timeout(RENDER_LIMIT_S):
            while True:
                view = await crawl(url)
                if view.source == "cache" and text in view.text:
                    return view
                await asyncio.sleep(POLL_S)
    except TimeoutError:
        raise RotaError(
            f"no page showed {text} in {RENDER_LIMIT_S}s; run the demo with --data DIR, "
            "and read the logs in DIR/logs"
        ) from None

"""Gentle crawler traffic and a price change now and then, so that the console has live data."""

import asyncio
import random
from contextlib import suppress
from typing import NoReturn

import aiohttp

from cli.demo.shop import Shop
from rota.process.lifecycle import run_together

MEAN_VISIT_GAP_S = 0.5
REPRICING_GAP_S = 40
MISSING_SHARE = 0.03

_WEIGHTS = {
    "Mozilla/5.0 (Linux; Android 10) Mobile Safari/537.36 (compatible; Googlebot/2.1)": 5,
    "Mozilla/5.0 (compatible; bingbot/2.0)": 3,
    "Mozilla/5.0 (compatible; GPTBot/1.2)": 2,
    "Mozilla/5.0 (compatible; ClaudeBot/1.0)": 2,
}


async def keep_busy(shop: Shop, crawler_url: str) -> None:
    await run_together(_visit(shop, crawler_url), _reprice(shop))


async def _visit(shop: Shop, crawler_url: str) -> NoReturn:
    async with aiohttp.ClientSession() as session:
        while True:
            await asyncio.sleep(random.expovariate(1 / MEAN_VISIT_GAP_S))
            is_missing = random.random() < MISSING_SHARE
            url = f"{shop.url}/p/0" if is_missing else random.choice(shop.page_urls)
            (agent,) = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
            # If the api has ended, the stack's watch says so, and better.
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.get(crawler_url + url, headers={"user-agent": agent}) as answer:
                    await answer.read()


async def _reprice(shop: Shop) -> NoReturn:
    while True:
        await asyncio.sleep(REPRICING_GAP_S)
        # The first product keeps the price that the tour showed.
        random.choice(shop.products[1:]).price = f"{random.randrange(1200, 3600, 50) / 100:.2f}"

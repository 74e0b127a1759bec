"""Answers with a stored page."""

import asyncio

from api.crawler.exchange import Exchange, Headers
from rota.domain.encodings import IDENTITY, decode, is_accepted
from rota.store.pages import PageRead

# Never the origin's validators: they describe the shell, which stays the same when a price moves.
REPLAYED_HEADERS = ("content-type", "cache-control", "vary", "x-robots-tag", "retry-after")
DEFAULT_HEADERS = {"content-type": "text/html; charset=utf-8"}


async def send_page(exchange: Exchange, read: PageRead, extra_headers: Headers) -> None:
    stored = {**DEFAULT_HEADERS, **read.page.headers}
    headers = [
        (name, value)
        for name in REPLAYED_HEADERS
        if name in stored
        for value in stored[name].split("\n")
    ]
    headers.append(("vary", "Accept-Encoding"))
    body = read.content
    if read.encoding != IDENTITY:
        if is_accepted(read.encoding, exchange.header("accept-encoding") or ""):
            headers.append(("content-encoding", read.encoding))
        else:
            body = await asyncio.to_thread(decode, body, read.encoding)
    await exchange.answer(read.page.status, headers + extra_headers, body)

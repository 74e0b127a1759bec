"""Answers with what the origin says, streamed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

import ada_url
from aiohttp import ClientError, ClientResponse

from api.crawler.cached import KEPT_ON_304
from api.crawler.exchange import Exchange, Headers, picked
from api.crawler.ingress import Wanted
from api.crawler.origin_bodies import send_body, takes_gzip
from rota.domain.devices import profile_of
from rota.domain.routes import RouteClass
from rota.domain.serving.negative import MAX_NEGATIVE_BYTES
from rota.domain.serving.negotiation import is_unmodified
from rota.domain.settings import Settings
from rota.origin.client import OriginClient
from rota.process.lifecycle import run_together

DRAIN_BYTES = 1024 * 1024
DRAIN_LIMIT_S = 5

_NOT_FORWARDED = frozenset(
    [
        "accept-encoding",
        "authorization",
        "connection",
        "cookie",
        "expect",
        "host",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "user-agent",
    ]
)
_OWN_PREFIXES = ("x-rota-", "x-prerender-")
_VALIDATORS = ("if-none-match", "if-modified-since")
RELAYED = (
    *("cache-control", "content-encoding", "content-language", "content-length", "content-range"),
    *("content-type", "etag", "expires", "last-modified", "location", "retry-after", "vary"),
    "x-robots-tag",
)


@dataclass(slots=True)
class OriginAnswer:
    status: int
    headers: Mapping[str, str]
    body: bytes | None = None
    """Set only if it was asked for, and came whole and small."""


class Proxy:
    def __init__(self, origin: OriginClient, settings: Settings) -> None:
        self._origin = origin
        self._settings = settings

    async def send(
        self,
        exchange: Exchange,
        wanted: Wanted,
        *,
        allows_304: bool,
        wants_body: Callable[[OriginAnswer], bool],
    ) -> OriginAnswer | None:
        """None if the crawler left first. Raises `OriginError`, before or after the headers."""
        if exchange.has_body:
            return await self._relay(exchange, wanted, allows_304, wants_body)
        relayed = self._relay(exchange, wanted, allows_304, wants_body)
        answer = await run_together(relayed, _early_departure(exchange))
        if answer is None:
            exchange.has_started = True  # There is nobody left to answer.
        return answer

    def fetch(
        self,
        method: str,
        wanted: Wanted,
        headers: Headers,
        body: AsyncIterator[bytes] | None = None,
    ) -> AbstractAsyncContextManager[ClientResponse]:
        location, parsed = wanted.location, wanted.location.parsed
        query = (
            location.kept_query if location.route_class is RouteClass.PRERENDER else parsed.query
        )
        ours = [("user-agent", profile_of(wanted.device).user_agent), ("accept-encoding", "gzip")]
        url, patience = f"{parsed.origin}{parsed.path}?{query}", self._settings.serve.origin_timeout
        return self._origin.fetch(method, url, headers + ours, patience, body, caller="serve")

    async def _relay(
        self,
        exchange: Exchange,
        wanted: Wanted,
        allows_304: bool,
        wants_body: Callable[[OriginAnswer], bool],
    ) -> OriginAnswer:
        forwarded = self._forwarded_headers(exchange, allows_304)
        request_body = exchange.request_body() if exchange.has_body else None
        async with self.fetch(exchange.method, wanted, forwarded, request_body) as response:
            answer = OriginAnswer(response.status, joined_headers(response))
            headers = dict(picked(answer.headers, RELAYED))
            if "location" in headers:
                with suppress(ValueError):
                    headers["location"] = ada_url.join_url(str(response.url), headers["location"])
            if allows_304 and _is_known_to(exchange, answer):
                await exchange.answer(
                    304, [h for h in exchange.raw_headers(headers.items()) if h[0] in KEPT_ON_304]
                )
                await _drain(response)
                return answer
            kept = bytearray() if wants_body(answer) else None
            await send_body(exchange, answer.status, headers, _chunks(response, kept))
            if kept is not None and len(kept) <= MAX_NEGATIVE_BYTES:
                answer.body = bytes(kept)
        return answer

    def _forwarded_headers(self, exchange: Exchange, allows_304: bool) -> Headers:
        named_hop_by_hop = (exchange.header("connection") or "").lower().replace(" ", "").split(",")
        dropped = {
            *_NOT_FORWARDED,
            *named_hop_by_hop,
            *self._settings.serve.ignored_headers,
            self._settings.auth.bypass_header,
            # The shell has not changed, so the origin's 304 would confirm an outdated render.
            *(() if allows_304 else _VALIDATORS),
            # Part of a gzip stream could not be decoded for a crawler that takes none.
            *(() if takes_gzip(exchange) else ("range", "if-range")),
        }
        return [
            (name, value)
            for name, value in exchange.headers
            if name not in dropped and not name.startswith(_OWN_PREFIXES) and value.isprintable()
        ]


def joined_headers(response: ClientResponse) -> dict[str, str]:
    return {name.lower(): "\n".join(response.headers.getall(name)) for name in response.headers}


async def _early_departure(exchange: Exchange) -> None:
    await exchange.departure()
    if exchange.has_ended:
        await asyncio.Event().wait()  # That was only the end of the answer.


def _is_known_to(exchange: Exchange, answer: OriginAnswer) -> bool:
    validators = (exchange.header(name) for name in _VALIDATORS)
    is_read = answer.status == 200 and exchange.method in ("GET", "HEAD")
    if_none_match, if_modified_since = validators
    return is_read and is_unmodified(
        if_none_match,
        if_modified_since,
        answer.headers.get("etag"),
        answer.headers.get("last-modified"),
    )


async def _chunks(response: ClientResponse, kept: bytearray | None) -> AsyncIterator[bytes]:
    async for chunk in response.content.iter_any():
        if kept is not None and len(kept) <= MAX_NEGATIVE_BYTES:
            kept += chunk
        yield chunk


async def _drain(response: ClientResponse) -> None:
    """A body that is read to its end leaves the connection fit for the next request."""
    with suppress(TimeoutError, ClientError):
        async with asyncio.timeout(DRAIN_LIMIT_S):
            left = DRAIN_BYTES
            while left > 0 and (chunk := await response.content.readany()):
                left -= len(chunk)

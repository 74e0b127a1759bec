"""Answers with what the origin says, streamed."""

from api.crawler.exchange import Exchange, Headers
from rota.domain.devices import profile_of
from rota.domain.encodings import IDENTITY, is_accepted
from rota.domain.freshness import ServeStatus
from rota.domain.routes import RouteClass
from rota.domain.settings import Settings
from rota.domain.urls import Location
from rota.origin.client import OriginClient

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "expect",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_NOT_FORWARDED = _HOP_BY_HOP | {"accept-encoding", "authorization", "cookie", "host", "user-agent"}
_OWN_PREFIXES = ("x-rota-", "x-prerender-")
_VALIDATORS = ("if-none-match", "if-modified-since")
_RELAYED = (
    "cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-range",
    "content-type",
    "etag",
    "expires",
    "last-modified",
    "location",
    "retry-after",
    "vary",
    "x-robots-tag",
)


async def send_from_origin(
    exchange: Exchange,
    location: Location,
    device: str,
    status: ServeStatus,
    extra_headers: Headers,
    origin: OriginClient,
    settings: Settings,
) -> None:
    """Raises `OriginError` if the origin fails, before or after its headers."""
    parsed = location.parsed
    query = location.kept_query if location.route_class is RouteClass.PRERENDER else parsed.query
    has_body = exchange.header("content-length") or exchange.header("transfer-encoding")
    async with origin.fetch(
        exchange.method,
        f"{parsed.origin}{parsed.path}?{query}",
        _forwarded_headers(exchange, device, status, settings),
        settings.serve.origin_timeout,
        exchange.request_body() if has_body else None,
    ) as response:
        relayed = [
            (name, value) for name in _RELAYED for value in response.headers.getall(name, ())
        ]
        await exchange.start(response.status, relayed + extra_headers)
        async for chunk in response.content.iter_any():
            await exchange.write(chunk)
        await exchange.write(b"", is_last=True)


def _forwarded_headers(
    exchange: Exchange, device: str, status: ServeStatus, settings: Settings
) -> Headers:
    named_hop_by_hop = (exchange.header("connection") or "").lower().replace(" ", "").split(",")
    dropped = {*_NOT_FORWARDED, *named_hop_by_hop, settings.auth.bypass_header}
    if status not in (ServeStatus.MISS, ServeStatus.BYPASS):
        # The shell has not changed, so the origin's 304 would confirm the crawler's old render.
        dropped.update(_VALIDATORS)
    takes_gzip = is_accepted("gzip", exchange.header("accept-encoding") or "")
    return [
        *(
            (name, value)
            for name, value in exchange.headers
            if name not in dropped and not name.startswith(_OWN_PREFIXES)
        ),
        ("user-agent", profile_of(device).user_agent),
        ("accept-encoding", "gzip" if takes_gzip else IDENTITY),
    ]

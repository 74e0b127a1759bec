"""Finds out which page a crawler wants, or refuses before anything is looked up or fetched."""

import re
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from api.auth import matches_secret
from api.crawler.exchange import Exchange, RefusalError
from api.crawler.page_cache import Entry
from rota.domain.devices import MARKER_HEADER, MARKER_PRODUCT, normalise_device
from rota.domain.freshness import ServeStatus
from rota.domain.keys import MAX_URL_BYTES
from rota.domain.serving.invalidation import scopes_over
from rota.domain.settings import Settings
from rota.domain.urls import BadUrlError, Location, locate

LOCATIONS_REMEMBERED = 4096

_BARE_HOST = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?", re.ASCII)
_HAS_SCHEME = re.compile(r"https?(:|%3a)", re.IGNORECASE)
_MOBILE = re.compile("Mobile|Android|iPhone")


class Answer(NamedTuple):
    status: ServeStatus
    source: str
    entry: Entry | None = None


@dataclass(slots=True)
class Wanted:
    location: Location
    device: str
    is_cacheable: bool
    answer: Answer | None = None
    """Set once it is known what answers the request."""

    @property
    def url(self) -> str:
        return self.location.url

    @property
    def scopes(self) -> list[str]:
        return scopes_over(self.location.route)


class Ingress:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._remembered = lru_cache(LOCATIONS_REMEMBERED)(partial(locate, settings=settings))
        modes = {"prefix": self._prefix, "forwarded": self._forwarded, "compat": self._compat}
        self._url_and_device = modes[settings.serve.ingress_mode]

    def read(self, exchange: Exchange) -> Wanted:
        settings = self._settings
        if token := settings.auth.serve_token:
            given = (exchange.header("x-prerender-token") or "").encode("latin-1")
            if not matches_secret(given, token):
                raise RefusalError(401, "missing or wrong X-Prerender-Token")
        raw, device = self._url_and_device(exchange)
        try:
            location = self._remembered(raw) if len(raw) <= MAX_URL_BYTES else locate(raw, settings)
        except BadUrlError as error:
            raise RefusalError(400, f"the URL is rejected: {error}") from None
        if location.parsed.has_credentials:
            raise RefusalError(400, "the URL is rejected: it holds a user name or password")
        if not location.allowed:
            raise RefusalError(403, f"the URL is rejected: {location.refusal}")
        is_cacheable = exchange.method in ("GET", "HEAD") and location.refusal is None
        return Wanted(location, normalise_device(device, settings.urls.devices), is_cacheable)

    def _prefix(self, exchange: Exchange) -> tuple[str, str | None]:
        prefix = self._settings.serve.path_prefix
        if not exchange.raw_path.startswith(prefix):
            raise RefusalError(404, f"ask for {prefix} followed by an absolute URL")
        return _with_query(exchange.raw_path[len(prefix) :], exchange), exchange.header(
            "x-device-type"
        )

    def _forwarded(self, exchange: Exchange) -> tuple[str, str | None]:
        host = (exchange.header("x-forwarded-host") or "").partition(",")[0].strip()
        scheme = (exchange.header("x-forwarded-proto") or "https").partition(",")[0].strip().lower()
        if not _BARE_HOST.fullmatch(host) or scheme not in ("http", "https"):
            raise RefusalError(400, "X-Forwarded-Host must be a bare host, and the proto http(s)")
        path, device = exchange.raw_path, exchange.header("x-device-type")
        if not path.startswith("/"):
            raise RefusalError(400, "the request's target must be a path")
        if self._settings.serve.device_source == "path":
            device, _, rest = path[1:].partition("/")
            if device.lower() not in self._settings.urls.devices:
                raise RefusalError(404, "the path must start with a device")
            path = f"/{rest}"
        return _with_query(f"{scheme}://{host}{path}", exchange), device

    def _compat(self, exchange: Exchange) -> tuple[str, str | None]:
        device = "mobile" if _MOBILE.search(exchange.header("user-agent") or "") else "desktop"
        if exchange.raw_path == "/render":
            # A URL that was not escaped keeps its own query.
            if exchange.query.lower().startswith(("url=http://", "url=https://")):
                return exchange.query.removeprefix("url="), device
            return parse_qs(exchange.query).get("url", [""])[0], device
        raw, client = (
            _with_query(exchange.raw_path[1:], exchange),
            exchange.header("x-prerender-int-type"),
        )
        if not _HAS_SCHEME.match(raw):
            raise RefusalError(400, "ask for / followed by an absolute URL, or for /render?url=")
        # nginx escapes the whole URL again when it rewrites it into a path.
        if client.startswith("Nginx") if client else ("%3F" in raw.upper() and "?" not in raw):
            raw = unquote(raw)
        return raw, device


def refuse_loop(exchange: Exchange) -> None:
    if exchange.header(MARKER_HEADER) or MARKER_PRODUCT in (exchange.header("user-agent") or ""):
        raise RefusalError(508, "this is Rota's own request; the site must not send it back")


def _with_query(url: str, exchange: Exchange) -> str:
    return f"{url}?{exchange.query}" if exchange.query else url

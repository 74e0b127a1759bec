"""Finds out which page a crawler wants, or refuses before anything is looked up or fetched."""

from api.auth import matches_secret
from api.crawler.exchange import Exchange, RefusalError
from rota.domain.devices import MARKER_HEADER, MARKER_PRODUCT, normalise_device
from rota.domain.settings import Settings
from rota.domain.urls import BadUrlError, Location, locate


def read_request(exchange: Exchange, settings: Settings) -> tuple[Location, str]:
    """The page and the device."""
    prefix = settings.serve.path_prefix
    if not exchange.raw_path.startswith(prefix):
        raise RefusalError(404, f"ask for {prefix} followed by an absolute URL")
    if exchange.header(MARKER_HEADER) or MARKER_PRODUCT in (exchange.header("user-agent") or ""):
        raise RefusalError(508, "this is Rota's own request; the site must not send it back")
    token = (exchange.header("x-prerender-token") or "").encode("latin-1")
    if settings.auth.serve_token and not matches_secret(token, settings.auth.serve_token):
        raise RefusalError(401, "missing or wrong X-Prerender-Token")
    query = f"?{exchange.query}" if exchange.query else ""
    try:
        location = locate(exchange.raw_path.removeprefix(prefix) + query, settings)
    except BadUrlError as error:
        raise RefusalError(400, f"the URL is rejected: {error}") from None
    if location.parsed.has_credentials:
        raise RefusalError(400, "the URL is rejected: it holds a user name or password")
    if not location.allowed:
        raise RefusalError(403, f"the URL is rejected: {location.refusal}")
    return location, normalise_device(exchange.header("x-device-type"), settings.urls.devices)

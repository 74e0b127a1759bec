"""The status and headers that a page declares in `prerender-*` meta tags."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import ada_url

from rota.domain.urls import BadUrlError, parse_url

MAX_META_HEADERS = 50
MAX_META_HEADER_CHARS = 8192

_STATUS = re.compile(r"[2-5][0-9]{2}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_REFUSED_PREFIXES = ("x-rota-", "proxy-")
_REFUSED_NAMES = frozenset(
    {
        "connection",
        "keep-alive",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        # These describe the bytes that Rota sends, which the page knows nothing about.
        "content-encoding",
        "content-length",
        "content-range",
        "content-type",
        # One cached page goes to every visitor.
        "set-cookie",
        "set-cookie2",
    }
)


@dataclass(frozen=True, slots=True)
class Declared:
    status: int
    headers: dict[str, str]
    """Names are lower-case, and repeats are joined by a newline."""

    @property
    def redirect(self) -> str | None:
        return self.headers.get("location") if 300 <= self.status < 400 else None


def declared_by(
    status_tags: Iterable[str], header_tags: Iterable[str], url: str, document_status: int
) -> Declared:
    """Read the `content` of each tag. A malformed one counts as absent."""
    statuses = (int(text) for text in map(str.strip, status_tags) if _STATUS.fullmatch(text))
    headers: dict[str, str] = {}
    for name, value in list(filter(None, map(_header, header_tags)))[:MAX_META_HEADERS]:
        if name != "location":
            headers[name] = f"{headers[name]}\n{value}" if name in headers else value
        elif location := _web_address(value, url):
            headers.setdefault(name, location)
    return Declared(next(statuses, document_status), headers)


def _header(content: str) -> tuple[str, str] | None:
    name, _, value = map(str.strip, content.partition(":"))
    if len(content) > MAX_META_HEADER_CHARS or not _HEADER_NAME.fullmatch(name):
        return None
    name = name.lower()
    if name in _REFUSED_NAMES or name.startswith(_REFUSED_PREFIXES):
        return None
    # A line break in the value would start a second header.
    return (name, value) if value and value.isprintable() else None


def _web_address(reference: str, base: str) -> str | None:
    try:
        url = ada_url.join_url(base, reference)
        parse_url(url)
    except (ValueError, BadUrlError):
        return None
    return url

"""Remembers which page answered a request, so that the same request skips straight to it.

A shortcut holds no page and no verdict on one: the page cache is asked every time.
"""

import time

from starlette.types import Scope, Send

from api.crawler.exchange import READ_HEADERS
from api.crawler.metering import AnswerSeries
from api.crawler.page_cache import PageCache

MAX_KEY_BYTES = 1024
# The most that one takes, with its objects.
SHORTCUT_BYTES = 2048

RequestKey = tuple[object, ...]

_READ_NAMES = frozenset(READ_HEADERS.values())


def request_key(scope: Scope) -> RequestKey:
    """All of a request that can decide its answer."""
    headers = [pair for pair in scope["headers"] if pair[0] in _READ_NAMES]
    return (scope["method"], scope["raw_path"], scope["query_string"], *headers)


class Shortcuts:
    def __init__(self, cache: PageCache) -> None:
        self._cache = cache
        self._known: dict[RequestKey, tuple[str, str, tuple[bool, str], AnswerSeries]] = {}

    def remember(
        self, key: RequestKey, url: str, device: str, kind: tuple[bool, str], series: AnswerSeries
    ) -> None:
        if len(repr(key)) <= MAX_KEY_BYTES:
            if len(self._known) * SHORTCUT_BYTES >= self._cache.shortcut_bytes:
                self._known.clear()
            self._known[key] = (url, device, kind, series)

    async def answer(self, key: RequestKey, send: Send) -> str | None:
        """The page's URL if it was sent. None leaves the request to the full path."""
        if (known := self._known.get(key)) is None:
            return None
        url, device, kind, series = known
        entry = self._cache.get(url, device)
        began = time.monotonic()
        if entry is None or began >= entry.hit_until or not (form := entry.forms.get(kind)):
            return None
        headers = entry.headers_of(form)
        headers.append((b"content-length", b"%d" % len(form.body)))
        await send(
            {"type": "http.response.start", "status": entry.read.page.status, "headers": headers}
        )
        await send({"type": "http.response.body", "body": form.body})
        series.count(time.monotonic() - began, entry)
        return url

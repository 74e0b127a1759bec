"""Fetches from the user's site and its probe endpoints, and from nowhere else."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Self

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from rota.domain.devices import MARKER_HEADER
from rota.domain.domains import is_allowed
from rota.domain.errors import OutageError, TooLargeError
from rota.domain.settings import Settings
from rota.domain.site_requests import site_headers
from rota.domain.text import one_line
from rota.domain.urls import BadUrlError, parse_url

MAX_CONNECTIONS = 512
MAX_HEADER_BYTES = 65_536


class OriginError(OutageError):
    """The site did not answer, or its answer broke off."""


class OriginTimeoutError(OriginError):
    """The site took too long."""


class OriginClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("accept-encoding", "content-type"),
            max_field_size=MAX_HEADER_BYTES,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @asynccontextmanager
    async def fetch(
        self,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        patience: timedelta | None,
        body: AsyncIterable[bytes] | bytes | None = None,
        *,
        on_behalf_of: str | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One request, with no redirect followed and the body as it was encoded.

        `patience` is the longest wait for the headers, and between two chunks.

        `on_behalf_of` is the origin of a page whose probe this is. Then `url` may be on any host,
        since a rule names it, but the bypass token goes to that origin alone.
        """
        parsed = parse_url(url)
        site = on_behalf_of or parsed.origin
        if not is_allowed(site, self._settings.domains):
            raise BadUrlError(f"the host {site.partition('://')[2]} is not in `domains`")
        sent = CIMultiDict(headers)
        is_own = parsed.origin == site
        sent.update(site_headers(site, self._settings) if is_own else {MARKER_HEADER: "1"})
        query = f"?{parsed.query}" if parsed.query else ""
        seconds = patience.total_seconds() if patience else None
        try:
            async with self._session.request(
                method,
                URL(parsed.origin + parsed.path + query, encoded=True),
                headers=sent,
                data=body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=seconds, sock_read=seconds),
            ) as response:
                yield response
        except TimeoutError as error:
            raise OriginTimeoutError(f"{parsed.host} did not answer in time") from error
        except aiohttp.ClientError as error:
            raise OriginError(f"{parsed.host} failed: {one_line(str(error))}") from error


async def read_whole(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """The body as it was encoded. It refuses as soon as the limit is known to be passed."""
    chunks: list[bytes] = []
    size = 0
    try:
        while max(size, response.content_length or 0) <= max_bytes:
            if not (chunk := await response.content.readany()):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)
    except aiohttp.ClientPayloadError:
        raise OriginError(f"it is cut off: the transfer broke after {size} bytes") from None
    raise TooLargeError(f"it is over the limit of {max_bytes} bytes")

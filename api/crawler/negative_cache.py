"""Serves, fills and rechecks the negative cache."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from api.crawler.aftermath import Aftermath
from api.crawler.exchange import Exchange, picked
from api.crawler.ingress import Wanted
from api.crawler.origin_bodies import send_body
from api.crawler.page_cache import READ_TIMEOUT_S
from api.crawler.proxy import RELAYED, OriginAnswer, Proxy, joined_headers
from rota.domain.errors import OutageError
from rota.domain.serving.bots import bot_label, is_among
from rota.domain.serving.discovery import is_live_page
from rota.domain.serving.negative import (
    MAX_NEGATIVE_BYTES,
    Negative,
    NegativeUse,
    is_storable,
    use_of,
)
from rota.domain.settings import Settings
from rota.domain.text import storable
from rota.store.database import Database
from rota.store.negatives import (
    NegativeRead,
    confirm_negative,
    delete_negative,
    read_negative,
    store_negative,
)

MAX_CAPTURES = 16
MAX_RECHECKS = 8


class NegativeCache:
    def __init__(
        self, database: Database, proxy: Proxy, aftermath: Aftermath, settings: Settings
    ) -> None:
        self.captures = 0
        self._database = database
        self._proxy = proxy
        self._aftermath = aftermath
        self._settings = settings
        self._rechecks: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def look_up(self, wanted: Wanted) -> NegativeRead | None:
        """None where the negative cache does not apply, or cannot be read in time."""
        if not wanted.location.route.negative_cache:
            return None
        with suppress(OutageError, TimeoutError):
            async with asyncio.timeout(READ_TIMEOUT_S):
                found = await read_negative(
                    self._database, wanted.url, wanted.device, wanted.scopes
                )
                if not found.is_listed:
                    return found
                if found.entry:  # A sitemap says that the page exists.
                    await delete_negative(self._database, wanted.url, wanted.device)
        return None

    def use_for(self, exchange: Exchange, found: NegativeRead | None) -> NegativeUse:
        serve = self._settings.serve
        if not (found and found.entry):
            return NegativeUse.IGNORE
        if is_among(
            bot_label(exchange.header("user-agent") or "", serve.bots), serve.negative_exclude_bots
        ):
            return NegativeUse.IGNORE
        epoch = found.invalidated_at and found.invalidated_at + self._settings.invalidation.pad
        return use_of(found.entry, epoch, serve, found.now)

    async def send(
        self, exchange: Exchange, wanted: Wanted, found: NegativeRead, use: NegativeUse
    ) -> None:
        entry, key = found.entry, (wanted.url, wanted.device)
        assert entry is not None

        async def body() -> AsyncIterator[bytes]:
            yield entry.body

        headers = {**entry.headers, "content-length": str(len(entry.body))}
        await send_body(exchange, entry.status, headers, body())
        if (
            use is not NegativeUse.SERVE
            and key not in self._rechecks
            and len(self._rechecks) < MAX_RECHECKS
        ):
            method = "GET" if use is NegativeUse.REFETCH else "HEAD"
            self._rechecks[key] = asyncio.create_task(self._recheck(method, wanted, found))
            self._rechecks[key].add_done_callback(lambda _: self._rechecks.pop(key))

    def is_storable(self, answer: OriginAnswer) -> bool:
        return is_storable(answer.status, answer.headers, self._settings.serve)

    async def learn(self, wanted: Wanted, found: NegativeRead, answer: OriginAnswer) -> None:
        """A negative answer replaces the entry, a 2xx or 3xx deletes it, and others say nothing."""
        with suppress(OutageError):
            if answer.body is not None and self.is_storable(answer):
                headers = {name: storable(value) for name, value in picked(answer.headers, RELAYED)}
                entry = Negative(
                    wanted.url,
                    wanted.device,
                    answer.status,
                    headers,
                    answer.body,
                    found.now,
                    found.now,
                )
                await store_negative(self._database, entry, self._settings)
            elif found.entry and answer.status < 400:
                await delete_negative(self._database, wanted.url, wanted.device)

    async def _recheck(self, method: str, wanted: Wanted, found: NegativeRead) -> None:
        with suppress(OutageError):
            async with self._proxy.fetch(method, wanted, []) as response:
                answer, body = OriginAnswer(response.status, joined_headers(response)), b""
                while len(body) <= MAX_NEGATIVE_BYTES and (
                    chunk := await response.content.readany()
                ):
                    body += chunk
            answer.body = body if 0 < len(body) <= MAX_NEGATIVE_BYTES else None
            if method == "HEAD" and answer.status in self._settings.serve.negative_statuses:
                await confirm_negative(self._database, wanted.url, wanted.device, self._settings)
            await self.learn(wanted, found, answer)
            if is_live_page(wanted.url, answer.status, answer.headers, self._settings):
                self._aftermath.note_live_page(wanted, None)

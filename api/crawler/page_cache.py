"""Pages in memory, bounded in bytes, and evicted by PostgreSQL's notifications."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from api.crawler.exchange import RawHeaders
from rota.domain.settings import Settings
from rota.store.notifications import Channel, Listener
from rota.store.serving import PageRead, PageReader

# Past this, the origin is the quicker answer.
READ_TIMEOUT_S = 0.5
# What an entry costs beside its bodies: its headers, its key and their objects.
ENTRY_OVERHEAD_BYTES = 4096
# The part of the bound that is set aside for shortcuts to the pages.
SHORTCUT_SHARE = 1 / 16

Key = tuple[str, str]


@dataclass(slots=True)
class Form:
    """A page in one type and encoding, ready to send."""

    headers: RawHeaders
    body: bytes
    etag: str
    last_modified: str
    is_markdown: bool


@dataclass(slots=True)
class Entry:
    read: PageRead
    read_at: float
    size: int
    age_when_read_s: float
    cadence_s: float
    hit_until: float = 0
    """On the monotonic clock. Until then, nothing but an eviction changes its status."""
    forms: dict[tuple[bool, str], Form] = field(default_factory=dict)

    @property
    def now(self) -> datetime:
        """PostgreSQL's clock, carried forward. It errs late, so no page outlives its time."""
        return self.read.now + timedelta(seconds=time.monotonic() - self.read_at)

    @property
    def age_s(self) -> float:
        return self.age_when_read_s + time.monotonic() - self.read_at

    def headers_of(self, form: Form) -> RawHeaders:
        """A new list, with the page's age as it is now."""
        return [*form.headers, (b"age", b"%d" % self.age_s)]


class PageCache:
    def __init__(self, reader: PageReader, listener: Listener, settings: Settings) -> None:
        self.size = 0
        self._reader = reader
        self._listener = listener
        self._entries: OrderedDict[Key, Entry] = OrderedDict()
        self._fills: dict[Key, object] = {}
        self.configure(settings)
        listener.subscribe(Channel.PAGES, lambda url: self.evict([url]) if url else self.clear())

    def configure(self, settings: Settings) -> None:
        """It starts empty, since its entries were judged under the old settings."""
        self._devices = settings.urls.devices
        all_bytes = settings.serve.cache_mib * 1024 * 1024
        self.shortcut_bytes = int(all_bytes * SHORTCUT_SHARE)
        self._max_size = all_bytes - self.shortcut_bytes
        self._max_age_s = settings.invalidation.sync_interval.total_seconds()
        self.clear()

    def get(self, url: str, device: str) -> Entry | None:
        """Nothing is trusted unless the notifications are known to be arriving."""
        entry, now = self._entries.get((url, device)), time.monotonic()
        if (
            entry is None
            or now > self._listener.current_until
            or now - entry.read_at > self._max_age_s
        ):
            return None
        self._entries.move_to_end((url, device))
        return entry

    async def read(self, url: str, device: str, scopes: list[str]) -> Entry | None:
        """From PostgreSQL. If an eviction comes during the read, the page is not kept."""
        key, read_at = (url, device), time.monotonic()
        fill = self._fills.setdefault(key, object())
        try:
            async with asyncio.timeout(READ_TIMEOUT_S):
                read = await self._reader.read(url, device, scopes)
        finally:
            is_undisturbed = self._fills.get(key) is fill
            if is_undisturbed:
                del self._fills[key]
        if read is None:
            return None
        age_s = max(0, (read.now - read.page.rendered_at).total_seconds())
        cadence_s = max(1e-3, (read.page.expires_at - read.page.rendered_at).total_seconds())
        size = len(read.content) + len(url) + ENTRY_OVERHEAD_BYTES
        entry = Entry(read, read_at, size, age_s, cadence_s)
        if is_undisturbed and entry.size <= self._max_size:
            self._drop(key)
            self._entries[key] = entry
            self._grow(entry.size)
        return entry

    def add_form(self, entry: Entry, kind: tuple[bool, str], form: Form) -> None:
        if entry.forms.setdefault(kind, form) is form and form.body is not entry.read.content:
            entry.size += len(form.body)
            if self._entries.get((entry.read.page.url, entry.read.page.device)) is entry:
                self._grow(len(form.body))

    def evict(self, urls: Iterable[str]) -> None:
        for url in urls:
            for device in self._devices:
                self._fills.pop((url, device), None)
                self._drop((url, device))

    def clear(self) -> None:
        self._fills.clear()
        self._entries.clear()
        self.size = 0

    def _grow(self, size: int) -> None:
        self.size += size
        while self.size > self._max_size:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= entry.size

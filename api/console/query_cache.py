"""Keeps the answers of the costly reads, so that many open consoles cost what one does."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

LIFE_S = 60
MAX_ENTRIES = 32

Answer = TypeVar("Answer")


class QueryCache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, Any]] = {}
        # One read at a time, so that operators cannot take the fleet's connections.
        self._reading = asyncio.Lock()

    async def get(
        self, key: Hashable, read: Callable[[], Awaitable[Answer]], life_s: float = LIFE_S
    ) -> Answer:
        if not self._has(key):
            async with self._reading:
                if not self._has(key):
                    self._keep(key, await read(), life_s)
        answer: Answer = self._entries[key][1]
        return answer

    def _has(self, key: Hashable) -> bool:
        return key in self._entries and time.monotonic() < self._entries[key][0]

    def _keep(self, key: Hashable, answer: object, life_s: float) -> None:
        self._entries.pop(key, None)
        self._entries[key] = (time.monotonic() + life_s, answer)
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]

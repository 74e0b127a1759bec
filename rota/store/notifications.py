"""LISTEN and NOTIFY. A notification is only a hint to look; the facts are in the tables."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum

import asyncpg
from sqlalchemy import bindparam, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from rota.domain.errors import OutageError
from rota.store.database import Database

RECONNECT_WAIT_S = 0.5
PING_INTERVAL_S = 5

_NOTIFY = select(func.pg_notify(bindparam("channel"), bindparam("payload")))


class Channel(StrEnum):
    OUTBOX = "rota_outbox"
    OFFERS = "rota_offers"
    PAUSES = "rota_pauses"


async def notify(connection: AsyncConnection, channel: Channel, payload: str = "") -> None:
    """Sent on commit. NOTIFY serialises commits, so call it once in a bulk transaction."""
    await connection.execute(_NOTIFY, {"channel": channel, "payload": payload})


class Listener:
    """One listening connection for a process, opened again whenever it breaks."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._callbacks: dict[str, list[Callable[[str], None]]] = {name: [] for name in Channel}

    def subscribe(self, channel: Channel, callback: Callable[[str], None]) -> None:
        """Also called, with no payload, after each reconnection: something may have been missed."""
        self._callbacks[channel].append(callback)

    async def run(self) -> None:
        while True:
            with suppress(
                OutageError,
                OSError,
                asyncpg.PostgresError,
                asyncpg.InterfaceError,
                asyncpg.InternalClientError,
            ):
                await self._listen()
            await asyncio.sleep(RECONNECT_WAIT_S)

    async def _listen(self) -> None:
        connection = await self._database.connect()
        lost = asyncio.Event()
        connection.add_termination_listener(lambda _: lost.set())
        try:
            for channel in self._callbacks:
                await connection.add_listener(channel, self._dispatch)
                self._dispatch(connection, 0, channel, "")
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(lost.wait(), PING_INTERVAL_S)
                await connection.execute("SELECT 1", timeout=PING_INTERVAL_S)
        finally:
            connection.terminate()

    def _dispatch(self, _connection: object, _pid: int, channel: str, payload: object) -> None:
        for callback in self._callbacks[channel]:
            callback(str(payload))

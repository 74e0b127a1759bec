"""Connections and transactions. Driver errors that mean an outage become `OutageError` here."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import Any, Self
from urllib.parse import urlsplit

import asyncpg
from sqlalchemy import DateTime, exc, func, literal_column, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from rota.domain.errors import OutageError
from rota.domain.metrics.meter import Meter
from rota.domain.settings.deployment import DatabaseSettings
from rota.domain.text import one_line

CONNECT_TIMEOUT_S = 5
POOL_TIMEOUT_S = 5
STATEMENT_TIMEOUT_S = 30

# Classes of SQLSTATE: connection, credentials, no such database, deadlock, resources, shutdown,
# disk; then a read-only standby, an idle transaction that was ended, and a table or column that
# migrations have yet to add.
_OUTAGE_STATES = ("08", "28", "3D", "40", "53", "57", "58", "25006", "25P03", "42P01", "42703")
# SQLAlchemy lets these through unwrapped when a connection breaks while the pool sets it up.
DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

# Every instant that is compared comes from this one clock. Unlike now(), it moves on while a
# transaction waits for a lock.
CLOCK = func.date_trunc(
    literal_column("'milliseconds'"), func.clock_timestamp(), type_=DateTime(timezone=True)
)
_READ_CLOCK = select(CLOCK)
_METER = "meter"


async def read_clock(connection: AsyncConnection) -> datetime:
    return (await connection.execute(_READ_CLOCK)).scalar_one()


def meter_of(connection: AsyncConnection) -> Meter:
    """What is measured here counts only if the transaction commits, so no retry counts twice."""
    meter: Meter = connection.info.get(_METER) or connection.info.setdefault(_METER, Meter())
    return meter


async def plan_afresh(connection: AsyncConnection) -> None:
    """For this transaction. A plan that was made for a small table would outlive its growth."""
    await connection.execute(text("SET LOCAL plan_cache_mode = force_custom_plan"))


async def copy_rows(
    connection: AsyncConnection, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]
) -> None:
    driver = (await connection.get_raw_connection()).driver_connection
    assert driver is not None
    try:
        await driver.copy_records_to_table(table, columns=columns, records=rows)
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        if is_cut := driver.is_closed():
            await connection.invalidate()
        raise exc.DBAPIError(f"COPY {table}", None, error, connection_invalidated=is_cut) from error


class Database:
    def __init__(
        self,
        settings: DatabaseSettings,
        statement_timeout_s: float | None = STATEMENT_TIMEOUT_S,
        meter: Meter | None = None,
    ) -> None:
        assert settings.url is not None
        self.meter = meter or Meter()
        self._url = settings.url.get_secret_value()
        self._statement_timeout_s = statement_timeout_s
        # asyncpg reads the URL itself, so libpq's parameters, such as sslmode, work as written.
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            pool_size=settings.pool_size,
            max_overflow=0,
            pool_timeout=POOL_TIMEOUT_S,
        )
        self._autocommit = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._snapshots = self._engine.execution_options(isolation_level="REPEATABLE READ")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._engine.dispose()

    async def connect(self) -> "asyncpg.Connection[asyncpg.Record]":
        """A connection outside the pool."""
        try:
            return await asyncpg.connect(
                self._url,
                timeout=CONNECT_TIMEOUT_S,
                command_timeout=self._statement_timeout_s,
                server_settings={
                    "application_name": "rota",
                    "jit": "off",
                    # Or a process that freezes would keep its locks from all the others.
                    "idle_in_transaction_session_timeout": f"{self._statement_timeout_s or 0:.0f}s",
                },
            )
        except (OSError, ValueError, *DRIVER_ERRORS) as error:
            raise self._outage(error) from error

    def transaction(self) -> AbstractAsyncContextManager[AsyncConnection]:
        return self._begin(self._engine)

    def snapshot(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """For several reads that must agree with each other."""
        return self._begin(self._snapshots)

    def autocommit(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """For a single statement, which needs no BEGIN and COMMIT around it."""
        return self._begin(self._autocommit)

    @asynccontextmanager
    async def _begin(self, engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
        try:
            async with engine.begin() as connection:
                info = connection.info
                try:
                    yield connection
                finally:
                    measured = info.pop(_METER, None)
            if measured:
                self.meter.absorb(measured)
        except exc.DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None) or ""
            if error.connection_invalidated or state.startswith(_OUTAGE_STATES):
                raise self._outage(error.orig or error) from error
            raise
        except (OSError, exc.TimeoutError, *DRIVER_ERRORS) as error:
            raise self._outage(error) from error

    def _outage(self, error: BaseException) -> OutageError:
        parts = urlsplit(self._url)
        place = parts.netloc.rpartition("@")[2] + parts.path
        cause = one_line(str(error.__cause__ or error)) or "it did not answer in time"
        return OutageError(
            f"cannot use PostgreSQL at {place}: {cause}; check that it runs, and database.url"
        )

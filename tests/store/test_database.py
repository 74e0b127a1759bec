import pytest

from rota.domain.errors import OutageError
from rota.domain.settings.deployment import DatabaseSettings
from rota.store.database import Database, copy_rows, read_clock


async def test_a_connection_that_breaks_as_the_pool_sets_it_up_is_an_outage(postgres):
    class Cut(Database):
        is_cut = True

        async def connect(self):
            connection = await super().connect()
            if self.is_cut:
                connection.terminate()
            return connection

    async with Cut(DatabaseSettings(url=await postgres.new_database())) as database:
        with pytest.raises(OutageError, match="connection is closed"):
            async with database.transaction():
                pass
        database.is_cut = False
        async with database.transaction() as connection:
            assert await read_clock(connection)


async def test_a_connection_that_breaks_before_a_copy_is_an_outage(postgres):
    async def copy_after_a_cut(database):
        async with database.transaction() as connection:
            (await connection.get_raw_connection()).driver_connection.terminate()
            await copy_rows(connection, "milestones", ["name"], [("a",)])

    async with Database(DatabaseSettings(url=await postgres.new_database())) as database:
        with pytest.raises(OutageError, match="connection is closed"):
            await copy_after_a_cut(database)
        async with database.transaction() as connection:
            assert await read_clock(connection)

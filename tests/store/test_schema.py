import asyncio

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from rota.domain.errors import OutageError
from rota.domain.settings.deployment import DatabaseSettings
from rota.store.database import Database
from rota.store.schema import check_schema, migrate
from rota.store.tables import metadata


async def test_the_migrations_build_the_declared_tables_even_when_run_at_once(postgres):
    settings = DatabaseSettings(url=await postgres.new_database(migrated=False))
    async with Database(settings) as database:
        with pytest.raises(OutageError, match="run `rota migrate`"):
            await check_schema(database)
        assert len(set(await asyncio.gather(migrate(settings), migrate(settings)))) == 1
        await check_schema(database)
        async with database.transaction() as connection:
            differences = await connection.run_sync(
                lambda sync: compare_metadata(MigrationContext.configure(sync), metadata)
            )
    assert differences == []


async def test_a_later_versions_schema_is_used_as_it_is(postgres):
    settings = DatabaseSettings(url=await postgres.new_database())
    async with Database(settings) as database:
        async with database.transaction() as connection:
            await connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        await check_schema(database)
    assert await migrate(settings) == "9999"

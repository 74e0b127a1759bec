import asyncio

import pytest
from sqlalchemy import text

from rota.domain.errors import OutageError
from rota.domain.settings.deployment import DatabaseSettings
from rota.store.database import Database
from rota.store.schema import check_schema, migrate
from rota.store.tables import metadata

# As PostgreSQL itself prints them. Alembic's comparison skips defaults, checks and predicates.
DEFINITIONS = text("""
    WITH own AS (
        SELECT oid, relname::text FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
            AND relname <> 'alembic_version'
    )
    SELECT relname, concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull,
        attcollation::regcollation, attidentity, attgenerated, pg_get_expr(adbin, adrelid))
    FROM own JOIN pg_attribute ON attrelid = own.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION SELECT relname, pg_get_indexdef(indexrelid) FROM own JOIN pg_index ON indrelid = own.oid
    UNION SELECT relname, pg_get_constraintdef(rule.oid)
    FROM own JOIN pg_constraint AS rule ON conrelid = own.oid
""")


async def test_the_migrations_build_the_declared_tables_even_when_run_at_once(postgres):
    settings = DatabaseSettings(url=await postgres.new_database(migrated=False))
    async with Database(settings) as database:
        with pytest.raises(OutageError, match="run `rota migrate`"):
            await check_schema(database)
        assert len(set(await asyncio.gather(migrate(settings), migrate(settings)))) == 1
        await check_schema(database)
        async with database.transaction() as connection:
            migrated = set(await connection.execute(DEFINITIONS))
    blank = DatabaseSettings(url=await postgres.new_database(migrated=False))
    async with Database(blank) as database, database.transaction() as connection:
        await connection.run_sync(metadata.create_all)
        declared = set(await connection.execute(DEFINITIONS))
    assert migrated == declared
    assert {table for table, _ in declared} == set(metadata.tables)


async def test_a_later_versions_schema_is_used_as_it_is(postgres):
    settings = DatabaseSettings(url=await postgres.new_database())
    async with Database(settings) as database:
        async with database.transaction() as connection:
            await connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        await check_schema(database)
    assert await migrate(settings) == "9999"

"""PostgreSQL: tables, migrations, and a module of queries per concern."""

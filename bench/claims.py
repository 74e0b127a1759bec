"""A claim of 25 among 500,000 due jobs, against one among 5,000: `python -m bench.claims`."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from sqlalchemy import text

from bench.harness import scratch_postgres, verdict
from rota.domain.settings import Settings
from rota.domain.settings.deployment import DatabaseSettings
from rota.store.claims import claim_jobs
from rota.store.database import Database

SIZES = (5000, 500_000)
CLAIMS = 300
LIMIT = 25

# Six cadences, listed or not, unmarked, urgent or changed: 36 score classes, up to three days late.
FILL = text("""
    INSERT INTO jobs (
        id, url, due_at, claimable_at, cadence, listed, changed_at, urgent_at, reason, settling,
        misses
    )
    SELECT url, url, due_at, due_at, (ARRAY[1, 6, 12, 24, 48, 168])[1 + n % 6] * interval '1h',
        n / 6 % 2 = 0, CASE WHEN n / 12 % 10 = 0 THEN due_at END,
        CASE WHEN n / 12 % 10 = 1 THEN due_at END, 'benchmark', false, 0
    FROM (
        SELECT n, 'https://shop.example/p/' || md5(n::text) AS url,
            now() - random() * interval '3 days' AS due_at
        FROM generate_series(1, :size) AS n
    ) AS made
""")
# The claimed jobs come back as newly due, so the backlog keeps its size and its head moves on.
RECYCLE = text("""
    UPDATE jobs SET due_at = now(), claimable_at = now(), granted_at = NULL WHERE id = ANY(:ids)
""")


async def timed_claim(database):
    started = time.perf_counter()
    jobs = await claim_jobs(database, "bench", LIMIT, "bench", Settings())
    elapsed = time.perf_counter() - started
    assert len(jobs) == LIMIT
    async with database.transaction() as connection:
        await connection.execute(RECYCLE, {"ids": [job.id for job in jobs]})
    return elapsed * 1000


async def main():
    async with AsyncExitStack() as running:
        postgres, databases = await running.enter_async_context(scratch_postgres()), {}
        for size in SIZES:
            settings = DatabaseSettings(url=await postgres.new_database())
            databases[size] = await running.enter_async_context(Database(settings, None))
            async with databases[size].autocommit() as connection:
                await connection.execute(FILL, {"size": size})
                await connection.execute(text("ANALYZE jobs"))
        rounds = [[await timed_claim(databases[size]) for size in SIZES] for _ in range(CLAIMS)]
    medians = []
    for size, times in zip(SIZES, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(times))
        p99 = statistics.quantiles(times, n=100)[-1]
        print(f"{size:>7,} due jobs: median {medians[-1]:.1f} ms, p99 {p99:.1f} ms")
    print("ratio:", verdict(medians[1] / medians[0], at_most=2))


if __name__ == "__main__":
    asyncio.run(main())

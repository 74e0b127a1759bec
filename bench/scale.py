"""Cycles a second and memory, with a tenth of the rotations and with all: python -m bench.scale

Every rotation is a live workflow, asleep on its timer. A cycle is an ask for a random URL,
its claim, a result with two 30 KB bodies, and the stored pages. So nearly every wake-up is cold.
"""

import argparse
import asyncio
import time
from random import Random

import psutil

from bench.cycles import FLEET_SLOTS, PAGE
from bench.harness import role_processes, scratch_postgres, scratch_temporal, verdict
from rota.process.lifecycle import in_background, run_together
from rota.store.tables import metadata
from tests.support.deployment import Deployment, deployment_settings
from tests.support.waiting import until

HOST = "scale.example"
UNDER_WAY = 24
URLS_PER_REQUEST = 10_000


async def grow_to(rota, first, count):
    began = time.monotonic()
    for start in range(first, count, URLS_PER_REQUEST):
        numbers = range(start, min(count, start + URLS_PER_REQUEST))
        await rota.add(*(f"https://{HOST}/p/{number}" for number in numbers), due="spread")
    while await rota.count("outbox"):  # noqa: ASYNC110
        await asyncio.sleep(2)
    return (count - first) / (time.monotonic() - began)


async def cycles_per_second(rota, count, cycles):
    room, random, done = asyncio.Semaphore(UNDER_WAY), Random(count), []

    async def ask():
        for number in random.sample(range(count), cycles):
            await room.acquire()
            await rota.admin("revalidate", {"url": f"https://{HOST}/p/{number}"})
        await asyncio.Event().wait()

    async def slot():
        while True:
            for job in (await rota.fleet("claim", json={"limit": 25, "waitMs": 1000})).json:
                await rota.post_variants(job, PAGE, PAGE, leaseToken=job["leaseToken"])
                done.append(job["url"])
                room.release()

    began = time.monotonic()
    async with in_background(run_together(ask(), *(slot() for _ in range(FLEET_SLOTS)))):
        await until(lambda: len(done) >= cycles, limit_s=3600)
    await rota.outbox_drained()
    return cycles / (time.monotonic() - began)


async def main(largest, cycles):
    async with scratch_postgres() as postgres, scratch_temporal() as temporal:
        settings = deployment_settings(
            await postgres.new_database(),
            temporal.address,
            [HOST],
            rotation={"default_interval": "400d"},
            upkeep={"interval": "1m"},
        )
        rota, readings, live = Deployment(settings), [], 0
        async with role_processes(rota, "worker", "api") as pids:
            for count in (largest // 10, largest):
                starts, live = await grow_to(rota, live, count), count
                rate = await cycles_per_second(rota, count, min(cycles, largest // 10))
                worker, api = (psutil.Process(pid).memory_info().rss / 2**20 for pid in pids)
                readings.append((rate, worker, api))
                print(
                    f"{count} rotations: {starts:.0f} starts and {rate:.1f} cycles a second; "
                    f"worker {worker:.0f} MiB, api {api:.0f} MiB",
                    flush=True,
                )
            repairs = await rota.count("decisions WHERE kind = 'repair'")
            repairs += await rota.count("metric_totals WHERE name = 'repairs'")
            rows = {name: await rota.count(name) for name in metadata.tables}
    print(f"repairs: {repairs}; rows: { {name: count for name, count in rows.items() if count} }")
    rate, worker, api = (large / small for small, large in zip(*readings, strict=True))
    print("cycles:", verdict(rate, at_least=0.8))
    print("the worker's memory:", verdict(worker, at_most=1.2))
    print("the api's memory:", verdict(api, at_most=1.2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rotations", type=int, default=100_000)
    parser.add_argument("--cycles", type=int, default=1000)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.rotations, arguments.cycles))

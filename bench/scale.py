"""Cycles a second and memory, with a tenth of the rotations and with all: python -m bench.scale

Each size has a whole stack of its own, and the two are timed in turn. Every rotation is a live
workflow, asleep on its timer. A cycle is an ask for a random URL, its claim, a result with two
30 KB bodies, and the stored pages. So nearly every wake-up is cold.
"""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil

from bench.cycles import FLEET_SLOTS, MAX_UNAPPLIED_RESULTS, PAGE, describe
from bench.harness import cpu_seconds, role_processes, verdict
from cli.stack.postgres import postgres_url
from rota.store.decisions import DECISIONS_KEPT
from rota.store.schema import migrate
from rota.store.tables import metadata
from tests.support.deployment import Deployment, deployment_settings
from tests.support.servers import Postgres, Temporal
from tests.support.waiting import until

HOST = "scale.example"
URLS_PER_REQUEST = 10_000
ROUNDS = 5
STEADY_URLS = 24


def url_of(number):
    return f"https://{HOST}/p/{number}"


class Stack:
    def __init__(self, rota, size, pids):
        self.rota, self.size, self.pids = rota, size, pids
        self.spent = Counter()

    async def fill(self):
        began, first = time.monotonic(), await self.rota.count("targets")
        for start in range(first, self.size, URLS_PER_REQUEST):
            numbers = range(start, min(self.size, start + URLS_PER_REQUEST))
            await self.rota.add(*map(url_of, numbers), due="spread")
        while waiting := await self.rota.count("outbox"):
            await asyncio.sleep(min(30, waiting / 100))
            print(f"  {waiting} of {self.size} rotations to start", flush=True)
        if first < self.size:
            print(f"{(self.size - first) / (time.monotonic() - began):.0f} starts a second")

    async def cycle(self, numbers):
        """One cycle for each of these URLs, with a bounded number under way."""
        room, done = asyncio.Semaphore(MAX_UNAPPLIED_RESULTS), []

        async def ask():
            for number in numbers:
                await room.acquire()
                await self.rota.admin("revalidate", {"url": url_of(number)})
            await until(lambda: len(done) >= len(numbers))

        async def slot():
            while True:
                claim = await self.rota.fleet("claim", json={"limit": 25, "waitMs": 200})
                for job in claim.json:
                    await self.rota.post_variants(job, PAGE, PAGE, leaseToken=job["leaseToken"])
                    done.append(job["url"])
                    room.release()
                if len(done) >= len(numbers):
                    return

        await asyncio.gather(ask(), *(slot() for _ in range(FLEET_SLOTS)))
        await self.rota.outbox_drained()

    async def time_cycles(self, numbers):
        self.spent.subtract(self._reading())
        await self.cycle(numbers)
        self.spent.update(self._reading(), cycles=len(numbers))

    def _reading(self):
        cpu = {name: cpu_seconds(pid) for name, pid in self.pids.items()}
        return {"seconds": time.monotonic(), **cpu}

    def report(self):
        cycles = self.spent["cycles"]
        rate = cycles / self.spent["seconds"]
        describe(self.size, rate, {name: self.spent[name] * 1000 / cycles for name in self.pids})
        memory = {
            name: psutil.Process(self.pids[name]).memory_info().rss / 2**20
            for name in ("worker", "api", "temporal")
        }
        print("  MiB:", ", ".join(f"{name} {mib:.0f}" for name, mib in memory.items()), flush=True)
        return rate, memory["worker"], memory["api"]

    async def rows(self):
        return Counter({name: await self.rota.count(name) for name in metadata.tables})

    async def growth_when_steady(self):
        """The rows that a few URLs add by going round, once their logs of decisions are full."""
        readings = []
        for _ in range(2):
            for _ in range(DECISIONS_KEPT // 2):
                await self.cycle(range(STEADY_URLS))
            readings.append(await self.rows())
        return readings[1] - readings[0]

    async def repairs(self):
        (row,) = await self.rota.sql("SELECT sum(value) FROM metric_totals WHERE name = 'repairs'")
        return int(row[0] or 0)


@asynccontextmanager
async def running_stack(folder, size):
    async with Postgres(folder / "postgres") as postgres, Temporal(folder / "temporal") as temporal:
        settings = deployment_settings(
            postgres_url(postgres.folder, postgres.port),
            temporal.address,
            [HOST],
            rotation={"default_interval": "400d"},
            temporal={"task_queue": "scale"},
            upkeep={"interval": "1m"},
        )
        await migrate(settings.database)
        rota = Deployment(settings)
        async with role_processes(rota, "worker", "api") as (worker, api):
            servers = {"temporal": temporal, "postgres": postgres}
            pids = {name: server.child.process.pid for name, server in servers.items()}
            yield Stack(rota, size, {"worker": worker, "api": api, **pids})


async def main(options):
    random = Random(1)
    async with AsyncExitStack() as running:
        folder = options.keep or Path(running.enter_context(TemporaryDirectory(prefix="rota-")))
        stacks = [
            await running.enter_async_context(running_stack(folder / str(size), size))
            for size in (options.rotations // 10, options.rotations)
        ]
        for stack in stacks:
            await stack.fill()
        for _ in range(ROUNDS):
            for stack in stacks:
                await stack.time_cycles(random.sample(range(stack.size), options.cycles // ROUNDS))
        small, large = (stack.report() for stack in stacks)
        growth = await stacks[1].growth_when_steady()
        repairs = sum([await stack.repairs() for stack in stacks])
    rate, worker, api = (after / before for before, after in zip(small, large, strict=True))
    print("cycles:", verdict(rate, at_least=0.8))
    print("the worker's memory:", verdict(worker, at_most=1.2))
    print("the api's memory:", verdict(api, at_most=1.2))
    print(f"repairs: {repairs}")
    print(f"rows added by {STEADY_URLS * (DECISIONS_KEPT // 2)} steady cycles: {dict(growth)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rotations", type=int, default=100_000)
    parser.add_argument("--cycles", type=int, default=1500)
    parser.add_argument("--keep", type=Path, help="a folder whose rotations a later run can reuse")
    asyncio.run(main(parser.parse_args()))

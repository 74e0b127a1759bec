"""2,000 renders on the real stack, with the browser killed on the way: `python -m bench.soak`."""

import argparse
import asyncio
import statistics
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from bench.harness import scratch_postgres, scratch_temporal, verdict
from cli.stack.children import is_alive
from tests.support.client import FLEET_PASSWORD
from tests.support.commands import Shell
from tests.support.deployment import Deployment, deployment_settings
from tests.support.site import Site

PAGE = """<!doctype html><body><script>
fetch("/items").then((answer) => answer.json()).then((items) => {
  document.body.innerHTML = items.map((item) => `<p>Item ${item}</p>`).join("");
});
</script>"""
DEVICES = 2
KILLS = 5
WINDOW_RENDERS = 100
SAMPLE_INTERVAL_S = 1


def memory_mib(family):
    """Proportional set size, so that pages shared between Chromium's processes count once."""
    total = 0
    for process in family:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def kill_browser(family):
    for process in family:
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if "--remote-debugging-pipe" in command and "--type=" not in command:
                process.kill()


async def main(renders):
    async with AsyncExitStack() as running:
        site = await running.enter_async_context(Site())
        postgres = await running.enter_async_context(scratch_postgres())
        temporal = await running.enter_async_context(scratch_temporal())
        database_url = await postgres.new_database()
        settings = deployment_settings(database_url, temporal.address, [site.host])
        rota, shell = (
            Deployment(settings),
            Shell(Path.cwd()),
        )
        running.push_async_callback(rota.close)
        running.push_async_callback(shell.close)
        await rota.start("api", "worker")
        site.serve("/items", str(list(range(200))), content_type="application/json")
        await rota.add(*(site.serve(f"/p/{number}", PAGE) for number in range(renders // DEVICES)))
        renderer = await shell.start(
            "renderer",
            ROTA_DOMAINS=site.host,
            ROTA_AUTH__FLEET_PASSWORD=FLEET_PASSWORD,
            ROTA_RENDERER__BRIDGE_URL=rota.control,
            ROTA_RENDERER__SLOTS=3,
        )
        head, seen, samples, kills, started = (
            psutil.Process(renderer.pid),
            set(),
            [],
            0,
            time.monotonic(),
        )
        while (stored := await rota.count("pages")) < renders:
            family = [head, *head.children(recursive=True)]
            seen.update(family)
            samples.append((stored, memory_mib(family)))
            if kills < KILLS and stored > renders * (kills + 1.3) / (KILLS + 2):
                kill_browser(family)
                kills += 1
            await asyncio.sleep(SAMPLE_INTERVAL_S)
        elapsed = time.monotonic() - started
        renderer.terminate()
        await renderer.wait()
        retried = await rota.sql(
            "SELECT count(*) FROM decisions WHERE summary LIKE '%renderer''s fault%'"
        )
        struck = await rota.sql("SELECT count(*) FROM decisions WHERE summary LIKE '%strike%'")

    def memory_up_to(count):
        return statistics.median(mib for at, mib in samples if count - WINDOW_RENDERS <= at < count)

    early, late = memory_up_to(renders // 10), memory_up_to(renders)
    print(f"{stored} of {renders} pages stored in {elapsed:.0f} s, with {kills} browser kills")
    print(f"{retried[0][0]} jobs retried, {struck[0][0]} strikes")
    print(f"{sum(map(is_alive, seen))} of {len(seen)} processes seen are left")
    print(f"memory: {early:.0f} MiB after {renders // 10} renders, {late:.0f} MiB at the end")
    print("ratio:", verdict(late / early, at_most=1.2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--renders", type=int, default=2000)
    asyncio.run(main(parser.parse_args().renders))

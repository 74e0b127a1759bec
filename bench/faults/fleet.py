"""One fleet client, as a process: python -m bench.faults.fleet LOG SEED PORT...

It copies the origin's page in place of rendering it, and logs each step before it takes the next.
"""

import asyncio
import json
import sys
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from random import Random

import aiohttp

from tests.support.client import RotaClient, failed, rendered

PATIENCE_S = 3
SLOTS = 4
# How long a render lasts, so that marks and faults meet open leases. The longest outlives its own.
RENDER_S = {0.05: 8, 0.5: 7, 1.5: 4, 4.5: 1}
TROUBLE = (aiohttp.ClientError, TimeoutError, AssertionError)


class Fleet:
    def __init__(self, log, random, ports):
        self._log, self._random = log, random
        self._bridges = cycle([RotaClient(port, port) for port in ports])

    def note(self, event, job, **facts):
        line = {"event": event, "url": job["url"], "token": job["leaseToken"], "at": time.time()}
        self._log.write(json.dumps(line | facts) + "\n")

    async def run(self):
        await asyncio.gather(*(self._fill_slot() for _ in range(SLOTS)))

    async def _fill_slot(self):
        while True:
            try:
                async with asyncio.timeout(PATIENCE_S):
                    answer = await next(self._bridges).fleet(
                        "claim", json={"limit": 1, "waitMs": 2000}
                    )
                assert answer.status == 200
            except TROUBLE:
                await asyncio.sleep(0.1)
                continue
            for job in answer.json:
                expires_at = job["expiresAt"] / 1000
                granted_at = expires_at - job["leaseMs"] / 1000
                self.note("granted", job, at=granted_at, expires_at=expires_at)
                await self._render(job, granted_at)

    async def _render(self, job, granted_at):
        try:
            async with asyncio.timeout(PATIENCE_S):
                page = await next(self._bridges).request("GET", job["url"])
        except TROUBLE:
            return  # The lease runs out, as when a renderer hangs.
        await asyncio.sleep(*self._random.choices(list(RENDER_S), RENDER_S.values()))
        html = f"{page.text}<!-- {job['leaseToken']} {granted_at} -->"
        variant = rendered(html) if page.status == 200 else failed(page.status)
        self.note("posting", job)
        for _ in range(5):
            with suppress(*TROUBLE):
                async with asyncio.timeout(PATIENCE_S):
                    bridge = next(self._bridges)
                    await bridge.post_variants(job, variant, variant, leaseToken=job["leaseToken"])
                self.note("accepted", job)
                return
            await asyncio.sleep(0.2)


async def main(log, seed, *ports):
    await Fleet(log, Random(seed), map(int, ports)).run()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a", buffering=1) as opened:
        asyncio.run(main(opened, *sys.argv[2:]))

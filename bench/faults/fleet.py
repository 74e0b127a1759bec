"""One fleet client, as a process: python -m bench.faults.fleet LOG PORT...

It copies the origin's page in place of rendering it, and logs each step before it takes the next.
"""

import asyncio
import json
import sys
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import aiohttp

from tests.support.client import RotaClient, rendered

PATIENCE_S = 3
TROUBLE = (aiohttp.ClientError, TimeoutError, AssertionError)


class Fleet:
    def __init__(self, log, ports):
        self._log = log
        self._bridges = cycle([RotaClient(port, port) for port in ports])

    def note(self, event, job, **facts):
        line = {"event": event, "url": job["url"], "token": job["leaseToken"], "at": time.time()}
        self._log.write(json.dumps(line | facts) + "\n")

    async def run(self):
        while True:
            try:
                async with asyncio.timeout(PATIENCE_S):
                    answer = await next(self._bridges).fleet(
                        "claim", json={"limit": 2, "waitMs": 500}
                    )
                assert answer.status == 200
            except TROUBLE:
                await asyncio.sleep(0.1)
                continue
            for job in answer.json:
                expires_at = job["expiresAt"] / 1000
                self.note(
                    "granted", job, at=expires_at - job["leaseMs"] / 1000, expires_at=expires_at
                )
            await asyncio.gather(*map(self._render, answer.json))

    async def _render(self, job):
        try:
            async with asyncio.timeout(PATIENCE_S):
                page = await next(self._bridges).request("GET", job["url"])
        except TROUBLE:
            return  # The lease runs out, as when a renderer hangs.
        variant = rendered(f"{page.text} {job['leaseToken']}")
        self.note("posting", job)
        for _ in range(5):
            with suppress(*TROUBLE):
                async with asyncio.timeout(PATIENCE_S):
                    bridge = next(self._bridges)
                    await bridge.post_variants(job, variant, variant, leaseToken=job["leaseToken"])
                self.note("accepted", job)
                return
            await asyncio.sleep(0.2)


async def main(log, ports):
    await Fleet(log, ports).run()


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a", buffering=1) as opened:
        asyncio.run(main(opened, list(map(int, sys.argv[2:]))))

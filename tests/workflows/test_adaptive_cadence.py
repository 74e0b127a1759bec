"""Adaptive cadence on the real stack, with intervals of seconds."""

import asyncio
import time
from collections import Counter
from itertools import count

from rota.process.lifecycle import in_background
from tests.support.client import ADMIN, ADMIN_TOKEN
from tests.support.waiting import until

BASE_S, URLS = 2, 4
ROTATION = {
    "default_interval": f"{BASE_S}s",
    "adaptive_min": "500ms",
    "adaptive_max": "8s",
    "price_interval": "1s",
    "cadence_mode": "adaptive",
    "cadence_dry_run": True,
}


class Site:
    """The first page is busy, and differs on two renders of three. No fingerprint is sent."""

    def __init__(self, rota, urls):
        self.rota, self.urls, self.renders = rota, urls, []

    async def render(self):
        versions = count()
        while True:
            for job in (await self.rota.fleet("claim", json={"waitMs": 1000})).json:
                self.renders.append((time.monotonic(), job["url"]))
                html = next(versions) * 2 // 3 if job["url"] == self.urls[0] else "same"
                await self.rota.post_html(job, html, leaseToken=job["leaseToken"])

    async def crawl(self):
        while True:
            await self.rota.crawl(self.urls[0])
            await asyncio.sleep(0.05)

    async def next_renders(self, how_many):
        """By URL, and the most that the budget allows in the time that they took."""
        first, began = len(self.renders), time.monotonic()
        await until(lambda: len(self.renders) >= first + how_many)
        allowed = URLS / BASE_S * (time.monotonic() - began) + URLS
        return Counter(url for _, url in self.renders[first : first + how_many]), allowed


async def test_a_busy_changing_page_gets_the_quiet_ones_renders(start_rota, site, shell):
    rota = await start_rota(rotation=ROTATION, upkeep={"interval": "1s"})
    busy, *quiet = urls = [site.url(f"/{name}") for name in range(URLS)]
    shop = Site(rota, urls)
    await rota.add(*urls, due="spread")
    async with in_background(shop.render()), in_background(shop.crawl()):
        found = await rota.explain_when(
            quiet[0], lambda found: found["adaptive"]["cadence"] == "8s"
        )
        assert (found["job"]["cadence"], found["adaptive"]["is_in_force"]) == ("2s", False)

        await rota.admin("config", {"set": {"rotation.cadence_dry_run": False}})
        renders, allowed = await shop.next_renders(30)
        assert renders.total() <= allowed
        assert renders[busy] > 2 * max(renders[url] for url in quiet)
        estimates = [(await rota.explain(url))["adaptive"] for url in (busy, quiet[0])]
        for rate in ("changes_per_day", "requests_per_day"):
            assert estimates[0][rate] > 3 * estimates[1][rate]

        await rota.admin("config", {"set": {"rotation.cadence_mode": "fixed"}})
        renders, allowed = await shop.next_renders(8)
        assert renders.total() <= allowed
        for url in urls:
            await rota.explain_when(url, lambda found: found["job"]["cadence"] == "2s")

    for view, text in (("queue", "<circle"), (f"inspect?url={quiet[0]}", "adaptive_max")):
        assert (
            text
            in (await rota.request("GET", f"{rota.control}/console/{view}", headers=ADMIN)).text
        )
    shell.env |= {"ROTA_AUTH__ADMIN_TOKEN": ADMIN_TOKEN, "ROTA_SERVER__PUBLIC_ORIGIN": rota.control}
    planned = (await shell.run("plan", "--days", "0.005", "--json")).json
    assert planned["adaptive"]["stale_hit_share"] < planned["fixed"]["stale_hit_share"]
    assert "would be 8s" in (await shell.run("explain", quiet[0])).out


async def test_junk_in_place_of_what_was_learned_means_the_base_interval(start_rota, site):
    rota = await start_rota(rotation={"cadence_mode": "adaptive"})
    await rota.add(url := site.url("/a"))
    await rota.render_next("one")
    await rota.sql("""INSERT INTO notes VALUES ('allocation', '{"price": -1}')""")
    await rota.sql("""UPDATE jobs SET learned = '{"history": [1, "x"], "cadence_s": -5}'""")
    assert (await rota.explain(url))["adaptive"]["cadence"] == "1d"
    await rota.admin("revalidate", {"url": url})
    found = await rota.render_next("two")
    assert (found["job"]["cadence"], found["parked"]) == ("1d", [])


async def test_a_synthetic_plan_needs_no_stack(shell):
    arguments = ("plan", "--synthetic", "--urls", "100", "--days", "8", "--seed", "3")
    planned = (await shell.run(*arguments, "--json")).json
    assert list(planned) == ["fixed", "ladder", "adaptive"]
    assert (planned["fixed"]["renders"], planned["fixed"]["slots"]) == (200, 1)
    starved = await shell.run(*arguments, "--budget", "0.01")
    assert "the guards need a budget of at least" in starved.err
    assert "stale answers" in starved.out
    (await shell.run("plan")).assert_one_line_failure("no `rota up` is running")

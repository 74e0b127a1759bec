"""Incidents and paused parts of the site keep their jobs from the fleet."""

import asyncio

import pytest

from rota.store import holds, queue
from tests.support.queues import claimed_urls, fill, open_incident, rows_read_by_a_claim

SHOP, BLOG = "https://shop.example", "https://blog.example"
END_INCIDENTS = "UPDATE incidents SET ended_at = now(), state = 'closed'"
MAKE_TRIAL = "UPDATE jobs SET is_trial = true, held_by = NULL WHERE url = $1"


@pytest.fixture
async def bridge(start_rota):
    routes = [{"match": "prefix", "path": "/p/"}]
    return await start_rota(["api"], domains=["*.example"], routes=routes)


async def marks(bridge):
    rows = await bridge.sql("SELECT held_by, count(*) FROM jobs WHERE held_by > '' GROUP BY 1")
    return dict(rows)


async def test_an_incident_holds_its_scope_except_for_trials_until_it_ends(bridge):
    products = await fill(bridge, f"{SHOP}/p/", 60)
    others = await fill(bridge, f"{SHOP}/help/", 2) + await fill(bridge, f"{BLOG}/p/", 2)
    name = await open_incident(bridge, "shop.example", "prefix:/p/")
    assert sorted(await claimed_urls(bridge)) == sorted(others)
    assert await marks(bridge) == {name: 60}

    await bridge.sql(MAKE_TRIAL, trial := products.pop(40))
    assert await claimed_urls(bridge) == [trial]

    waiting = asyncio.create_task(bridge.fleet("claim", json={"limit": 5, "waitMs": 30_000}))
    assert (await bridge.fleet("claim", json={"waitMs": 50})).json == []
    await bridge.sql(END_INCIDENTS)
    assert [job["url"] for job in (await waiting).json] == products[:5]
    assert await marks(bridge) == {}
    assert await claimed_urls(bridge) == products[5:]


async def test_each_claim_marks_and_releases_a_bounded_batch(bridge, monkeypatch):
    monkeypatch.setattr(holds, "MAX_JOBS_PER_WRITE", 10)
    products = await fill(bridge, f"{SHOP}/p/", 100)
    (help_page,) = await fill(bridge, f"{SHOP}/help/", 1)
    (post,) = await fill(bridge, f"{BLOG}/", 1)
    name = await open_incident(bridge, "shop.example", "prefix:/p/")
    await bridge.sql(MAKE_TRIAL, trial := products.pop())
    # Another host and a trial need not wait for the marking. Another route of the host does.
    assert [job["url"] for job in await bridge.claim(5)] == [trial, post]
    assert await marks(bridge) == {name: 10}
    assert (await bridge.fleet("claim", json={"waitMs": 30_000})).json[0]["url"] == help_page

    await claimed_urls(bridge)
    await bridge.sql(END_INCIDENTS)
    assert [job["url"] for job in await bridge.claim(5)] == products[:5]
    assert await marks(bridge) == {name: 99 - 5 - 10}


async def test_the_jobs_of_an_ended_incident_pass_to_the_next(bridge):
    await fill(bridge, f"{SHOP}/p/", 30)
    await open_incident(bridge, "shop.example")
    assert await bridge.claim() == []
    await bridge.sql(END_INCIDENTS)
    name = await open_incident(bridge, "shop.example")
    assert (await bridge.claim(), await marks(bridge)) == ([], {name: 30})


async def test_marking_and_releasing_wait_for_no_locked_job(bridge):
    await fill(bridge, f"{SHOP}/p/", 10)
    name = await open_incident(bridge, "shop.example")
    settle = await bridge.connect_database()
    lock = f"SELECT FROM jobs WHERE url = '{SHOP}/p/9' FOR UPDATE"
    async with settle.transaction():
        await settle.execute(lock)
        assert (await bridge.claim(), await marks(bridge)) == ([], {name: 9})
    assert (await bridge.claim(), await marks(bridge)) == ([], {name: 10})
    await bridge.sql(END_INCIDENTS)
    async with settle.transaction():
        await settle.execute(lock)
        assert (len(await bridge.claim()), await marks(bridge)) == (1, {name: 1})
    await settle.close()


async def test_a_claim_does_not_read_through_held_jobs(bridge):
    await fill(bridge, f"{SHOP}/p/", 10_000)
    name = await open_incident(bridge, "shop.example", "prefix:/p/")
    await bridge.sql("UPDATE jobs SET held_by = $1", name)
    others = await fill(bridge, f"{SHOP}/help/", 100)
    granted, rows = await rows_read_by_a_claim(bridge, 5)
    assert (granted, rows < 100) == (others[:5], True), rows


async def test_claims_take_turns_among_more_queues_than_one_reads(bridge, monkeypatch):
    monkeypatch.setattr(queue, "MAX_QUEUES_PER_CLAIM", 2)
    await fill(bridge, f"{SHOP}/p/", 30)
    await open_incident(bridge, "shop.example")
    urls = {host: await fill(bridge, f"https://{host}.example/", 2) for host in "abcde"}
    first = [(await bridge.next_job())["url"] for _ in range(3)]
    assert first == [urls["a"][0], urls["c"][0], urls["e"][0]]
    assert sorted(first + await claimed_urls(bridge)) == [u for two in urls.values() for u in two]

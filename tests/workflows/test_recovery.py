"""Rota recovers with no operator, and with its api and worker left running."""

import pytest
from temporalio.client import WorkflowExecutionStatus

from tests.support.deployment import Deployment, deployment_settings
from tests.support.dumps import dump_database, restore_database
from tests.support.servers import Temporal
from tests.support.waiting import until

QUICK_UPKEEP = {"interval": "1s", "repair_after": "500ms"}


@pytest.fixture
async def own_temporal(tmp_path):
    async with Temporal(tmp_path / "temporal") as server:
        yield server


@pytest.fixture
async def rota_on_own_temporal(postgres, own_temporal, site):
    settings = deployment_settings(
        await postgres.new_database(), own_temporal.address, [site.host], upkeep=QUICK_UPKEEP
    )
    rota = Deployment(settings)
    try:
        await rota.start("api", "worker")
        yield rota
    finally:
        await rota.close()


async def asleep(rota, url):
    """Rendered once, with a day to wait."""
    await rota.add(url)
    await rota.render_next("v1")


async def end_wait(rota, url):
    """Only the row moves, so no timer that survived can be what offers the job."""
    await rota.sql("UPDATE jobs SET wake_at = now(), due_at = now() WHERE url = $1", url)


async def repairs_of(rota, url):
    return await rota.sql("SELECT FROM decisions WHERE url = $1 AND kind = 'repair'", url)


async def is_running(rota, url):
    return (await (await rota.workflow(url)).describe()).status is WorkflowExecutionStatus.RUNNING


async def test_terminated_rotations_resume(start_rota, site):
    rota = await start_rota(upkeep=QUICK_UPKEEP)
    await asleep(rota, sleeping := site.url("/sleeping"))
    await rota.add(leased := site.url("/leased"))
    job = await rota.next_job()
    for url in (sleeping, leased):
        await (await rota.workflow(url)).terminate()

    await rota.post_html(job, "v1")
    assert (await rota.settled(leased))["phase"] == "cadence"
    await end_wait(rota, sleeping)
    await rota.render_next("v2")
    assert (await rota.crawl(sleeping)).text == "v2 on desktop"
    assert (len(await repairs_of(rota, sleeping)), len(await repairs_of(rota, leased))) == (1, 0)
    assert [await is_running(rota, url) for url in (sleeping, leased)] == [True, True]


async def test_a_result_whose_signal_died_with_its_workflow_is_applied(start_rota, site):
    rota = await start_rota(upkeep=QUICK_UPKEEP)
    await rota.add(url := site.url("/a"))
    job = await rota.next_job()
    await rota.stop("worker")
    await rota.post_html(job, "v1")
    await until(lambda: rota.sql("SELECT FROM outbox WHERE deliver_at IS NULL"))
    await (await rota.workflow(url)).terminate()

    await rota.start("worker")
    assert (await rota.settled(url))["phase"] == "cadence"
    assert (await rota.crawl(url)).text == "v1 on desktop"


@pytest.mark.parametrize("is_database_lost", [False, True])
async def test_work_goes_on_without_temporal_and_resumes_when_it_returns(
    rota_on_own_temporal, own_temporal, site, is_database_lost
):
    rota = rota_on_own_temporal
    await asleep(rota, sleeping := site.url("/sleeping"))
    await rota.add(offered := site.url("/offered"))
    await rota.in_phase(offered, "offered")

    await own_temporal.stop()
    await rota.post_html(await rota.next_job(), "during the outage")
    assert (await rota.explain(offered))["phase"] == "settling"
    assert (await rota.crawl(sleeping)).text == "v1 on desktop"

    if is_database_lost:
        own_temporal.delete_database()
    await own_temporal.start()
    await end_wait(rota, sleeping)
    await rota.settled(offered)
    assert (await rota.crawl(offered)).text == "during the outage on desktop"
    await rota.render_next("v2")
    assert (await rota.crawl(sleeping)).text == "v2 on desktop"
    assert await repairs_of(rota, sleeping)
    assert [await is_running(rota, url) for url in (sleeping, offered)] == [True, True]


async def test_a_restore_of_postgresql_alone_brings_every_rotation_back(
    rota, postgres, own_temporal, site
):
    await asleep(rota, site.url("/rendered"))
    urls = [site.url("/rendered"), *(site.url(f"/{number}") for number in range(10))]
    await rota.add(*urls[1:], due="spread", render_interval="400d")
    await rota.outbox_drained()
    await until(lambda: rota.has_schedule("upkeep"))
    await rota.add(site.url("/leased"), site.url("/posted"))
    leased, posted = await rota.next_job(), await rota.next_job()
    await rota.stop("worker")
    await rota.post_html(posted, "signalled to the lost Temporal")
    await until(lambda: rota.count("outbox WHERE kind = 'result' AND deliver_at IS NULL"))
    dumped = await dump_database(rota.settings.database.url.get_secret_value())

    database_url = await restore_database(postgres, dumped)
    restored = Deployment(deployment_settings(database_url, own_temporal.address, [site.host]))
    try:
        await restored.start("api", "worker")
        await until(lambda: restored.count("operations WHERE state = 'completed'"))
        await restored.post_html(leased, "granted before the backup")
        await restored.outbox_drained()
        for job in (leased, posted):
            assert (await restored.crawl(job["url"])).cache == "hit"
            assert await is_running(restored, job["url"])
        for url in urls:
            status = await (await restored.workflow(url)).query("status")
            assert (status["phase"], status["until"]) == (
                "cadence",
                (await rota.explain(url))["due_at"],
            )
        assert (await restored.crawl(urls[0])).text == "v1 on desktop"
    finally:
        await restored.close()

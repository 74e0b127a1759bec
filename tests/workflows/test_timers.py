from datetime import datetime, timedelta
from itertools import pairwise

from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.worker import Replayer

from tests.support.client import failed, rendered
from tests.support.histories import events_of, runs_of, signal_names, timer_summaries
from tests.support.waiting import until
from workflows.rotation import Rotation


async def status_in(rota, url, phase):
    async def check():
        status = await (await rota.workflow(url)).query("status")
        return status["phase"] == phase and status

    return await until(check)


async def test_timers_alone_render_a_url_again_and_again(start_rota, site):
    rota = await start_rota(rotation={"default_interval": "1s"})
    await rota.add(url := site.url("/a"))
    rendered_at = []
    for version in range(8):
        found = await rota.render_next(f"v{version}")
        assert (await rota.crawl(url)).text == f"v{version} on desktop"
        rendered_at.append(datetime.fromisoformat(found["pages"][0]["rendered_at"]))

    gaps = [later - earlier for earlier, later in pairwise(rendered_at)]
    assert min(gaps) >= timedelta(seconds=1)
    runs = await runs_of(await rota.workflow(url), await rota.temporal())
    assert len(runs) >= 2
    assert set(signal_names(runs)) == {"wake", "result"}
    assert len(events_of(runs, "TIMER_FIRED")) >= 3
    for run in runs:
        await Replayer(workflows=[Rotation]).replay_workflow(run)


async def test_failures_take_the_fast_lane_then_back_off_and_say_so(start_rota, site):
    rota = await start_rota(rotation={"lease_time": "1s"})
    await rota.add(url := site.url("/a_b*"))
    expiries = []
    for attempt in range(3):
        job = await rota.next_job()
        expiries.append(job["expiresAt"])
        await rota.post_variants(job, rendered(f"try {attempt}"), failed(503))
    assert expiries[1] - expiries[0] >= 1000
    assert (await rota.in_phase(url, "backoff"))["target"]["strikes"] == 3

    status = await status_in(rota, url, "backoff")
    assert status["reason"] == "503 on mobile: backoff, strike 3"
    assert status["until"] == (await rota.explain(url))["due_at"]
    handle = await rota.workflow(url)
    summaries = timer_summaries(await runs_of(handle, await rota.temporal()))
    assert summaries[-1] == "503 on mobile: backoff, strike 3, next render in 1d"
    metadata = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
    assert site.url(r"/a_b\*") in metadata.current_details
    assert "**Why:** 503 on mobile: backoff, strike 3" in metadata.current_details


async def test_the_status_of_a_leased_job_is_offered(rota, site):
    await rota.add(url := site.url("/a"))
    await rota.next_job()
    status = await status_in(rota, url, "offered")
    assert (status["url"], status["until"]) == (url, None)
    assert (await rota.explain(url))["phase"] == "leased"

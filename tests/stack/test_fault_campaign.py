import pytest

from bench.faults.campaign import run_campaign


@pytest.mark.timeout(300)
async def test_a_short_fault_campaign_breaks_no_promise(tmp_path):
    found, counts = await run_campaign(tmp_path, seed=1, fault_count=4)
    assert found == []
    assert min(counts[event] for event in ("mark", "ask", "crawl", "accepted", "alive")) > 0

"""Pages that only look finished, and pages that only look unfinished."""

import asyncio

import pytest
from aiohttp import web

SHOW = "document.body.append('All' + ' there')"
PAGES = {
    "equal sleeps": f"""<p>Shop<script type=module>
        const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        await sleep(600); await sleep(600); {SHOW}</script>""",
    "large queries": f"""<p>Shop<script type=module>
        for (let n = 0; n < 6; n++)
          await (await fetch("/slowish", {{method: "POST", body: "q".repeat(9000) + n}})).text();
        {SHOW}</script>""",
    "inner scroller": f"""<main style="height:99px;overflow:auto">
        <p style="height:900px">Shop</main>
        <script>document.querySelector("main").addEventListener("scroll", () => {SHOW})</script>""",
    "faded preloader": f"""<div class=spinner style="opacity:0">Loading…</div>
        <script>fetch("/never"); {SHOW}</script>""",
    "stalled widget": f"""<p>Shop</p><script src="http://OTHER/never"></script>
        <script>{SHOW}</script>""",
}


async def never(_request):
    await asyncio.Event().wait()


async def slowish(_request):
    await asyncio.sleep(0.15)  # The origin's own latency: longer than the DOM's quiet time.
    return web.Response(text="{}")


@pytest.mark.parametrize("name", PAGES)
async def test_the_whole_page_is_captured(render_page, site, other_site, name):
    site.handle("/slowish", slowish)
    site.handle("/never", never)
    other_site.handle("/never", never)
    url = site.serve(
        "/", "<meta charset=utf-8><body>" + PAGES[name].replace("OTHER", other_site.host)
    )
    patience = "3s" if name in ("equal sleeps", "large queries") else "500ms"
    got = await render_page(url, allow_hosts=[other_site.host], request_patience=patience)
    assert "All there" in (got.html or ""), got.variant


async def test_a_shell_whose_script_or_api_failed_is_not_cached(render_page, site):
    site.serve("/app.js", status=404)
    site.serve("/api", status=500)
    for page in ("<script src=/app.js></script>", "<p>Loading...<script>fetch('/api')</script>"):
        got = await render_page(site.serve("/", page), request_patience="300ms")
        assert (got.code, got.html) == ("INCOMPLETE", None)

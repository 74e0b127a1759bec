"""Renders one URL for one device, in a browser context of its own."""

import asyncio
import gzip
import time
from contextlib import suppress
from importlib.resources import files
from typing import Any

from playwright.async_api import Browser, BrowserContext, Error, Page
from playwright.async_api import TimeoutError as PlaywrightTimeoutError

from rota.domain.devices import profile_of
from rota.domain.fleet.wire import GrantedJob, Outcome, RenderError, Variant
from rota.domain.settings import Settings
from rota.domain.site_requests import site_headers
from rota.domain.text import one_line
from rota.domain.urls import BadUrlError, locate

DOM_QUIET_MS = 100
DOM_REST_LIMIT_MS = 2000
POSTED_HEADERS = (
    "etag",
    "last-modified",
    "link",
    "x-robots-tag",
    "retry-after",
    "cache-control",
    "vary",
)
BODY_HEADERS = {"content-type": "text/html; charset=utf-8", "content-encoding": "gzip"}

_SETTLE = (files("renderer") / "settle.js").read_text()
_SNAPSHOT = (files("renderer") / "snapshot.js").read_text()


async def render(
    browser: Browser, job: GrantedJob, device: str, settings: Settings
) -> tuple[Variant, bytes]:
    """The variant and its gzipped HTML. A failure is a variant too."""
    started = time.monotonic()
    profile = profile_of(device)
    context, body = None, b""
    try:
        async with asyncio.timeout(settings.renderer.time_limit.total_seconds()):
            context = await browser.new_context(
                viewport={"width": profile.width, "height": profile.height},
                user_agent=profile.user_agent,
                is_mobile=profile.is_mobile,
                service_workers="block",
                accept_downloads=False,
            )
            variant, body = await _capture(context, job, settings)
    except (Error, TimeoutError) as error:
        cause = one_line(str(error).partition("\n")[0]) or "the page did not finish in time"
        failure = RenderError(
            name=type(error).__name__, message=cause, retryable=not browser.is_connected()
        )
        variant = Variant(outcome=Outcome.ERROR, reason="error", error=failure)
    finally:
        if context:
            with suppress(Error):
                await context.close()
    render_time = round((time.monotonic() - started) * 1000)
    return variant.model_copy(update={"device_type": device, "render_time": render_time}), body


async def _capture(
    context: BrowserContext, job: GrantedJob, settings: Settings
) -> tuple[Variant, bytes]:
    page = await context.new_page()
    await _keep_within_domains(page, job, settings)
    response = await page.goto(job.url, wait_until="domcontentloaded", timeout=0)
    assert response is not None
    headers = {name: value for name, value in response.headers.items() if name in POSTED_HEADERS}
    if response.status != 200:
        return Variant(
            outcome=Outcome.NON_INDEXABLE,
            reason="http-error",
            status_code=response.status,
            headers=headers,
            is_indexable=False,
        ), b""
    # A request that never ends must leave time for the snapshot.
    with suppress(PlaywrightTimeoutError):
        patience_ms = settings.renderer.time_limit.total_seconds() * 1000 / 2
        await page.wait_for_load_state("networkidle", timeout=patience_ms)
    await page.evaluate(_SETTLE, [DOM_QUIET_MS, DOM_REST_LIMIT_MS])
    if _canonical_if_allowed(page.url, settings) != job.url:
        return Variant(outcome=Outcome.REDIRECTED, reason="redirect", redirected_to=page.url), b""
    html: str = await page.evaluate(_SNAPSHOT)
    variant = Variant(
        outcome=Outcome.RENDERED, status_code=200, headers=headers | BODY_HEADERS, is_indexable=True
    )
    return variant, await asyncio.to_thread(gzip.compress, html.encode(errors="replace"), 6)


async def _keep_within_domains(page: Page, job: GrantedJob, settings: Settings) -> None:
    """Check every navigation over CDP, because Playwright's routes do not see a redirect's hops."""
    session = await page.context.new_cdp_session(page)
    main_frame = (await session.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]

    async def decide(paused: dict[str, Any]) -> None:
        request, reply = paused["request"], {"requestId": paused["requestId"]}
        with suppress(Error):  # The page may close first.
            if paused["frameId"] != main_frame:
                await session.send("Fetch.continueRequest", reply)
            elif _canonical_if_allowed(request["url"], settings):
                origin = locate(request["url"], settings).parsed.origin
                headers = request["headers"] | job.headers | site_headers(origin, settings)
                listed = [{"name": name, "value": value} for name, value in headers.items()]
                await session.send("Fetch.continueRequest", {**reply, "headers": listed})
            else:
                await session.send("Fetch.failRequest", {**reply, "errorReason": "BlockedByClient"})

    session.on("Fetch.requestPaused", decide)
    await session.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})


def _canonical_if_allowed(url: str, settings: Settings) -> str | None:
    try:
        location = locate(url, settings)
    except BadUrlError:
        return None
    return location.url if location.allowed else None

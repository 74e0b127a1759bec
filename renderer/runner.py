"""The renderer role: each slot claims a job, renders its devices and posts one result."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

import structlog
from playwright.async_api import Browser, Playwright

from renderer.bridge_client import BridgeClient, LeaseLostError
from renderer.chromium import find_chromium, launch, running_playwright
from renderer.lease import Lease
from renderer.render import render
from rota.domain.errors import BadInputError, OutageError
from rota.domain.fleet.wire import GrantedJob, Variant
from rota.domain.settings import Settings
from rota.process.config import require
from rota.process.lifecycle import run_together

IDLE_WAIT_S = 0.25
OUTAGE_WAIT_S = 1

log = structlog.get_logger()


async def run_renderer(settings: Settings) -> None:
    require(settings, "domains", "auth.fleet_password")
    chromium = find_chromium(settings.renderer.chromium)
    slots = settings.renderer.slots or os.cpu_count() or 1
    async with running_playwright() as playwright, BridgeClient(settings) as bridge:
        renderer = Renderer(playwright, chromium, bridge, settings)
        await renderer.live_browser()
        log.info("renderer_started", bridge=bridge.url, slots=slots, chromium=str(chromium))
        await run_together(*(renderer.run_slot() for _ in range(slots)))


class Renderer:
    def __init__(
        self, playwright: Playwright, chromium: Path, bridge: BridgeClient, settings: Settings
    ) -> None:
        self._playwright = playwright
        self._chromium = chromium
        self._bridge = bridge
        self._settings = settings
        self._browser: Browser | None = None
        self._launching = asyncio.Lock()
        self._bridge_is_down = False

    async def live_browser(self) -> Browser:
        async with self._launching:
            if self._browser is None or not self._browser.is_connected():
                self._browser = await launch(self._playwright, self._chromium)
            return self._browser

    async def run_slot(self) -> None:
        while True:
            try:
                jobs = await self._bridge.claim(1)
            except OutageError as error:
                await self._sit_out(error)
                continue
            self._bridge_is_down = False
            for job in jobs:
                await self._run_job(job)
            if not jobs:
                await asyncio.sleep(IDLE_WAIT_S)

    async def _run_job(self, job: GrantedJob) -> None:
        lease, renders = Lease(job, self._bridge), []

        async def render_devices() -> None:
            for device in job.device_types:
                renders.append(await render(await self.live_browser(), job, device, self._settings))

        try:
            await run_together(render_devices(), lease.keep_alive())
        except LeaseLostError as error:
            log.warning("lease_lost", url=job.url, cause=str(error))
        else:
            await self._post(job, renders, lease)

    async def _post(
        self, job: GrantedJob, renders: Sequence[tuple[Variant, bytes]], lease: Lease
    ) -> None:
        """Keep trying while the lease lasts: the render is already paid for."""
        while True:
            try:
                return await self._bridge.post_result(job, renders)
            except (OutageError, BadInputError) as error:
                if isinstance(error, BadInputError) or lease.left_s <= 0:
                    log.error("result_lost", url=job.url, cause=str(error))
                    return None
                await self._sit_out(error)

    async def _sit_out(self, outage: OutageError) -> None:
        if not self._bridge_is_down:
            log.warning("bridge_unreachable", cause=str(outage))
        self._bridge_is_down = True
        await asyncio.sleep(OUTAGE_WAIT_S)

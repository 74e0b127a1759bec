"""One render, from the navigation to the captured page."""

import asyncio
from base64 import b64decode
from dataclasses import replace

import structlog

from renderer.capture import Landing, capture, has_verdict
from renderer.contracts import ContractWatch, wait_for_selectors
from renderer.errors import PageError
from renderer.finishing import Finishing, watch_options
from renderer.interception import Interception
from renderer.navigation import Navigation
from renderer.request import PageRequest
from renderer.resource_cache import ResourceCache
from renderer.scripts import load
from renderer.tab import DocumentReplacedError, Tab, invocation
from renderer.traffic import Traffic
from rota.domain.fleet.wire import Variant
from rota.domain.settings import Settings
from rota.domain.urls import parse_url
from rota.process.lifecycle import run_together

Rendered = tuple[Variant, str | None]

log = structlog.get_logger()


class Visit:
    def __init__(
        self,
        tab: Tab,
        request: PageRequest,
        cache: ResourceCache | None,
        settings: Settings,
        deadline: float,
    ) -> None:
        self._path = parse_url(request.url).path
        self._page = page = settings.renderer.for_page(self._path, request.device)
        self._tab = tab
        self._request = request
        self._settings = settings
        self._deadline = deadline
        self.navigation = Navigation(request.url, settings)
        self._interception = Interception(tab, request, self.navigation, cache, page, settings)
        self._traffic = Traffic(tab, self.navigation, page.request_patience.total_seconds())
        self.finishing = Finishing(tab, self._traffic, page, deadline)
        contract = settings.renderer.contract_for(self._path, request.device)
        self._contract = ContractWatch(tab, self._traffic, contract) if contract else None

    async def stopped_early(self) -> Rendered:
        """Returns only if the navigation decides the result, with no page to capture."""
        ending = await asyncio.shield(self.navigation.ending)
        if isinstance(ending, PageError):
            raise ending
        return ending, None

    async def run(self) -> Rendered:
        try:
            await self._navigate()
            await run_together(self.navigation.wait_for_document(), self._outlast_third_parties())
            while True:
                await self.navigation.wait_for_document()
                try:
                    return await self._finish()
                except DocumentReplacedError:
                    if self._contract and not self._contract.exit:
                        self._contract.exit = "gone"
        finally:
            self._interception.close()

    async def _navigate(self) -> None:
        tab = self._tab
        tab.send(
            "Network.enable", maxTotalBufferSize=0, maxResourceBufferSize=0, maxPostDataSize=4096
        )
        # A service worker would take the page's requests out of our sight.
        tab.send("Network.setBypassServiceWorker", bypass=True)
        watch = invocation(load("watch"), watch_options(self._page))
        await asyncio.gather(
            tab.call("Fetch.enable"),
            tab.call("Page.addScriptToEvaluateOnNewDocument", source=watch),
        )
        if error := (await tab.call("Page.navigate", url=self._request.url)).get("errorText"):
            self.navigation.fail(error)

    async def _outlast_third_parties(self) -> None:
        """A script that never answers stops the parser for good, so load again without it."""
        while True:
            await asyncio.sleep(self._page.request_patience.total_seconds() / 4)
            if stalled := self._traffic.give_up_on_third_parties():
                self._interception.given_up.update(stalled)
                self._tab.send("Page.reload")

    async def _finish(self) -> Rendered:
        navigation, evaluate = self.navigation, self._tab.evaluate
        document = navigation.documents
        assert navigation.status is not None
        landing = Landing(
            self._request.url, "", navigation.status, navigation.headers, self._request.is_listed
        )
        if self._page.skip_non_indexable and not landing.is_listed:
            early = replace(landing, final_url=await evaluate(load("address")))
            if await has_verdict(evaluate, early, self._page, self._settings):
                return await capture(evaluate, early, self._page, self._settings)
        landing = replace(landing, final_url=await self._wait_until_finished())
        if navigation.is_under_way or navigation.documents != document:
            raise DocumentReplacedError
        if self._contract:
            await self._contract.measure()
        if self._request.screenshot:
            picture = await self._tab.call("Page.captureScreenshot")
            self._request.screenshot.write_bytes(b64decode(picture["data"]))
        variant, html = await capture(evaluate, landing, self._page, self._settings)
        if failed := self._traffic.failed_subresources:
            log.info("subresources_failed", url=self._request.url, count=failed)
        readiness = self._contract.report() if self._contract else None
        return variant.model_copy(update={"readiness": readiness}), html

    async def _wait_until_finished(self) -> str:
        rules = [
            rule for rule in self._page.wait_for if rule.covers(self._path, self._request.device)
        ]
        left_s = self._deadline - asyncio.get_running_loop().time()
        await wait_for_selectors(self._tab, rules, left_s / 2)
        if self._contract:
            await self._contract.wait()
            if self._contract.exit == "stopped":
                return await self.finishing.wait_for_flag()
        return await self.finishing.wait()

"""The demo: the real stack on the bundled shop. It checks everything that it shows."""

import asyncio
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from rich.console import Console

from cli.admin_client import AdminClient
from cli.demo.bustle import keep_busy
from cli.demo.crawler import View, crawl, crawl_until_cached
from cli.demo.shop import Shop
from cli.output import console, print_fields, print_json
from cli.stack.supervisor import Stack, running_stack
from rota.domain.errors import RotaError
from rota.domain.keys import rotation_id
from rota.process.config import FILE_VARIABLE, load_settings, variable_for
from rota.process.lifecycle import run_together
from rota.process.ports import free_port
from workflows.client import workflow_link

SHOP_PORT = 9928
NEW_PRICE = "39.00"
# Short enough to watch a rotation turn in the Temporal UI.
RENDER_INTERVAL = "2m"
SWEEP_INTERVAL = "3s"

_PORT_KEYS = ("server.control_port", "server.crawler_port", "temporal.port", "temporal.ui_port")
# These describe the machine. Any other setting could point the demo at a real deployment.
_KEPT_VARIABLES = ("ROTA_EMBEDDED__", *map(variable_for, ("renderer.chromium", *_PORT_KEYS)))


async def run_demo(data: Path | None, *, once: bool, as_json: bool) -> None:
    narrator = Console(quiet=True) if as_json else console
    shop = Shop(free_port(SHOP_PORT))
    is_throwaway = data is None
    async with AsyncExitStack() as running:
        data = data or running.enter_context(_temporary_folder())
        await running.enter_async_context(shop.running())
        narrator.print("Starting PostgreSQL, Temporal, Rota and Chromium.", style="dim")
        stack = await running.enter_async_context(
            running_stack(_environment(shop), data, quiet=True)
        )
        tour = Tour(shop, stack, narrator)
        await run_together(tour.run(), stack.watch())
        if as_json:
            print_json({"shop_url": shop.url, **stack.links, **tour.views})
        if not once:
            if not as_json:
                tour.print_links(shows_token=is_throwaway)
            await run_together(keep_busy(shop, str(stack.links["crawler_url"])), stack.watch())


class Tour:
    def __init__(self, shop: Shop, stack: Stack, narrator: Console) -> None:
        self.views: dict[str, dict[str, str]] = {}
        self._shop = shop
        self._stack = stack
        self._narrator = narrator
        self._product = shop.products[0]
        self._url = shop.product_url(self._product)
        self._through_rota = f"{stack.links['crawler_url']}{self._url}"
        self._admin = AdminClient.find(None, stack.folder.path)

    async def run(self) -> None:
        shop, product = self._shop, self._product
        self._step("1. Without Rota, a crawler gets the shop's empty shell")
        view = await crawl(self._url)
        self._show("without_rota", view)
        if view.text:
            raise RotaError(f"the demo did not get the page that it expected from {view.url}")

        self._step("2. Rota walks the shop's sitemap, and the crawler gets the rendered page")
        await self._call("sitemaps", {"url": f"{shop.url}/robots.txt"})
        view = await crawl_until_cached(self._through_rota, f"${product.price}")
        self._show("with_rota", view)

        self._step(
            f"3. The price drops from ${product.price} to ${NEW_PRICE}, and nobody tells Rota"
        )
        product.price, changed = NEW_PRICE, time.monotonic()
        self._show("after_change", await crawl_until_cached(self._through_rota, f"${NEW_PRICE}"))
        seconds = time.monotonic() - changed
        history = (await self._call("explain", {"url": self._url}))["history"]
        if not any("probe" in decision["summary"] for decision in history):
            raise RotaError("the page followed the price, but not because of the change probe")
        self._narrator.print(f"   The change probe noticed, and the new page took {seconds:.1f}s.")

    def print_links(self, *, shows_token: bool) -> None:
        """Only a token that ends with the demo may be shown."""
        stack = self._stack
        token = stack.folder.secret("admin_token") if shows_token else stack.token_place
        self._step("Everything stays up until Ctrl-C, with crawlers visiting and prices changing")
        print_fields(
            [
                ("Console", stack.links["console_url"]),
                ("Log in with", token),
                ("The shop", self._url),
                ("Through Rota", self._through_rota),
                (
                    "Its workflow",
                    workflow_link(self._stack.settings.temporal, rotation_id(self._url)),
                ),
                ("Try", f"{sys.argv[0]} explain --data {self._stack.folder.path} {self._url}"),
            ]
        )

    async def _call(self, route: str, body: object) -> Any:
        return await asyncio.to_thread(self._admin.call, "POST", route, body)

    def _step(self, title: str) -> None:
        self._narrator.print(f"\n{title}", style="bold")

    def _show(self, name: str, view: View) -> None:
        self.views[name] = asdict(view)
        self._narrator.print(f"   GET {view.url}", style="dim")
        self._narrator.print(
            f"   {view.text or '(no text)'}", style="green" if view.text else "red"
        )


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    """Kept after a failure, whose message points at the logs in it."""
    path = Path(mkdtemp(prefix="rota-demo-"))
    try:
        yield path
    finally:
        if not isinstance(sys.exception(), RotaError):
            shutil.rmtree(path)


def _environment(shop: Shop) -> dict[str, str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ROTA_") or name.startswith(_KEPT_VARIABLES)
    }
    environment[FILE_VARIABLE] = os.devnull
    defaults = load_settings(environment=environment)
    for key in _PORT_KEYS:
        section, _, name = key.partition(".")
        port = free_port(getattr(getattr(defaults, section), name))
        environment.setdefault(variable_for(key), str(port))
    environment[variable_for("domains")] = f"127.0.0.1:{shop.port}"
    environment[variable_for("rotation.default_interval")] = RENDER_INTERVAL
    environment[variable_for("sitemap.new_window")] = "500ms"
    # The tour's crawler must not bring in the URLs before the sitemap does.
    environment[variable_for("serve.discovery_bots")] = "[]"
    environment[variable_for("change_probe.rules")] = json.dumps(shop.probe_rules)
    environment[variable_for("change_probe.sweep_interval")] = SWEEP_INTERVAL
    return environment

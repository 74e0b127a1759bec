"""A JavaScript shop on loopback that can be deployed badly, for a real browser to render.

Its HTML is a shell. A bundle, cacheable for ever under a hashed name, draws each page from an API.
"""

import hashlib
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from tests.support.pages import prose
from tests.support.ports import new_port
from tests.support.sitemaps import urlset

FEATURED_PRODUCTS = 12

_MENU = "<header><a href=/>Kettle and Co</a><nav><a href=/>All products</a></nav></header>"
LAYOUTS = {
    "plain": f"{_MENU}<main id=app></main><footer>Free returns for a month</footer>",
    "columns": (
        "<div class=page><header><nav><ul><li><a href=/>Home</a><li><a href=/>Shop</a></ul></nav>"
        "</header><div class=columns><main><section id=app></section></main></div>"
        "<footer><a href=/>Kettle and Co</a> Free returns for a month</footer></div>"
    ),
}
_MAINTENANCE = "<title>Back soon</title><main><h1>Back soon</h1><p>We are tidying up.</p></main>"

_BUNDLE = """
const head = (html) => document.head.insertAdjacentHTML("beforeend", html);
const draw = (title, html) => {
  document.title = title;
  document.querySelector("#app").innerHTML = `<h1>${title}</h1>${html}`;
};
const price = (item) => `<b>${item.price} EUR</b>`;
const row = (item) => `<li><a href="/p/${item.id}">${item.name}</a> ${price(item)}`;

function product(item) {
  const offers = { "@type": "Offer", price: item.price, priceCurrency: "EUR" };
  const facts = JSON.stringify({ "@type": "Product", name: item.name, offers });
  head(`<script type="application/ld+json">${facts}</script>`);
  const parts = release.layout === "plain"
    ? `<p>${item.description}</p>${price(item)}`
    : `<article><div class=buy>${price(item)}</div><div>${item.description}</div></article>`;
  draw(item.name, parts);
}

function home({ description, featured }) {
  draw("Kettle and Co", `<p>${description}</p><ul>${featured.map(row).join("")}</ul>`);
}

if (release.throws === "at start") window.settings.load();
if (release.throws === "in a widget") setTimeout(() => window.chat.open());
head(`<link rel="canonical" href="${location.origin}${release.canonical ?? location.pathname}">`);
const answer = await fetch(`/api${location.pathname}`);
try {
  if (release.throws === "while drawing") window.theme.apply();
  if (!answer.ok) draw("Not found", "<p>We could not find that product.</p>");
  else (location.pathname === "/" ? home : product)(await answer.json());
} catch (error) {
  console.error(error); // As React does when an error boundary catches.
  draw("Something went wrong", "<p>Please try again later.</p>");
}
"""


@dataclass(frozen=True)
class Release:
    """What is deployed. The defaults are a healthy shop."""

    layout: str = "plain"
    has_bundle: bool = True
    throws: str | None = None
    canonical: str | None = None
    is_noindex: bool = False
    has_tracker: bool = False
    api_status: int = 200
    status: int = 200
    """Of every request. A 302 leads to the maintenance page."""


class DrillShop:
    def __init__(self, count):
        self.host, self.tracker_host = (f"127.0.0.1:{new_port()}" for _ in range(2))
        self.home, self.sitemap = f"http://{self.host}/", f"http://{self.host}/sitemap.xml"
        self.prices = {number: 10 + number for number in range(count)}
        self.dead_links = []
        """The sitemap lists them too."""
        self.navigations = 0
        """How often a browser has asked for a page."""
        self._bundles, self._builds = {}, 0
        self.deploy(Release())

    def deploy(self, release):
        """Earlier bundles stay, as on a CDN."""
        self.release, self._builds = release, self._builds + 1
        flags = json.dumps(vars(release))
        bundle = f"// Build {self._builds}\nconst release = {flags};{_BUNDLE}"
        self._bundle_name = f"app.{hashlib.sha256(bundle.encode()).hexdigest()[:8]}.js"
        if release.has_bundle:
            self._bundles[self._bundle_name] = bundle

    def reprice(self, numbers=None):
        for number in self.prices if numbers is None else numbers:
            self.prices[number] += 100

    def url(self, number):
        return f"{self.home}p/{number}"

    @property
    def urls(self):
        return [self.home, *map(self.url, self.prices)]

    def description(self, url):
        return prose(url.removeprefix(self.home))

    def prices_on(self, url):
        """As the page shows them now. None if the product is gone."""
        numbers = self._featured() if url == self.home else [int(url.rpartition("/")[2])]
        if all(number in self.prices for number in numbers):
            return [f"<b>{self.prices[number]} EUR</b>" for number in numbers]
        return None

    @asynccontextmanager
    async def running(self):
        app = web.Application(middlewares=[self._front])
        app.router.add_get("/", self._shell)
        app.router.add_get(r"/p/{number:\d+}", self._shell)
        app.router.add_get("/assets/{name}", self._bundle)
        app.router.add_get("/api/", self._home_data)
        app.router.add_get(r"/api/p/{number:\d+}", self._product_data)
        app.router.add_get("/sitemap.xml", self._sitemap)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            for host in (self.host, self.tracker_host):
                await web.TCPSite(runner, "127.0.0.1", int(host.partition(":")[2])).start()
            yield self
        finally:
            await runner.cleanup()

    @web.middleware
    async def _front(self, request, handler):
        release = self.release
        if request.host == self.tracker_host:
            return web.Response(status=500)
        if request.path == "/maintenance":
            return web.Response(text=_MAINTENANCE, content_type="text/html")
        self.navigations += request.headers.get("sec-fetch-mode") == "navigate"
        if release.status == 302:
            raise web.HTTPFound("/maintenance")
        status = release.status
        if status == 200 and request.path.startswith("/api/"):
            status = release.api_status
        if status != 200:
            return web.Response(status=status, text=f"<h1>{status}</h1>", content_type="text/html")
        return await handler(request)

    async def _shell(self, request):
        if "number" in request.match_info:
            self._number(request)
        release = self.release
        head = [
            "<!doctype html><title></title>",
            "<meta name=robots content=noindex>" * release.is_noindex,
            f"<script async src=http://{self.tracker_host}/tag.js></script>" * release.has_tracker,
            f"<script type=module src=/assets/{self._bundle_name}></script>",
        ]
        html = f"{''.join(head)}<body>{LAYOUTS[release.layout]}"
        return web.Response(text=html, content_type="text/html")

    async def _bundle(self, request):
        if (bundle := self._bundles.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        headers = {"cache-control": "public, max-age=31536000, immutable"}
        return web.Response(text=bundle, content_type="text/javascript", headers=headers)

    async def _home_data(self, _request):
        featured = list(map(self._product, self._featured()))
        return web.json_response({"description": self.description(self.home), "featured": featured})

    async def _product_data(self, request):
        return web.json_response(self._product(self._number(request)))

    async def _sitemap(self, request):
        xml = urlset([*self.urls, *self.dead_links])
        etag = f'"{hashlib.sha256(xml.encode()).hexdigest()}"'
        if request.headers.get("if-none-match") == etag:
            return web.Response(status=304)
        return web.Response(text=xml, content_type="application/xml", headers={"etag": etag})

    def _number(self, request):
        if (number := int(request.match_info["number"])) not in self.prices:
            raise web.HTTPNotFound
        return number

    def _featured(self):
        return sorted(self.prices)[:FEATURED_PRODUCTS]

    def _product(self, number):
        return {
            "id": number,
            "name": f"{prose(number, 1).title()} kettle",
            "price": self.prices[number],
            "description": self.description(self.url(number)),
        }

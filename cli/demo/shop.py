"""The demo's shop. Its HTML is an empty shell until its script fetches the products."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from aiohttp import web

_SITE = Path(__file__).parent / "site"


@dataclass
class Product:
    id: int
    name: str
    price: str
    description: str
    in_stock: bool = True


class Shop:
    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.is_broken = False
        """Its script has a typo, which leaves every page blank."""
        self.products = [
            Product(1, "Blue kettle", "49.00", "Boils a litre in three minutes."),
            Product(2, "Stoneware teapot", "32.50", "Holds four cups and pours without a drip."),
            Product(3, "Tea caddy", "14.00", "Keeps loose leaves dark and dry."),
        ]

    def product_url(self, product: Product) -> str:
        return f"{self.url}/p/{product.id}"

    @property
    def page_urls(self) -> list[str]:
        return [f"{self.url}/", *map(self.product_url, self.products)]

    @property
    def probe_rules(self) -> list[dict[str, object]]:
        product = {
            "label": "product",
            "path_pattern": r"^/p/(\d+)",
            "request": {"url_template": f"{self.url}/api/products/$1"},
            "extract": ["price", "in_stock"],
            "page_check": {"price_from": 0, "available_from": 1},
        }
        catalogue = {
            "label": "catalogue",
            "path_pattern": "^/$",
            "request": {"url_template": f"{self.url}/api/products"},
            "extract": ["[*].{id,price}"],
        }
        return [{"source": "request", **rule} for rule in (product, catalogue)]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        app = web.Application()
        app.add_routes(
            [
                web.get("/", self._shell),
                web.get("/p/{id}", self._shell),
                web.get("/shop.js", self._script),
                web.get("/robots.txt", self._robots),
                web.get("/sitemap.xml", self._sitemap),
                web.get("/api/products", self._all_products),
                web.get("/api/products/{id}", self._one_product),
                web.static("/", _SITE),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port).start()
            yield
        finally:
            await runner.cleanup()

    async def _shell(self, request: web.Request) -> web.StreamResponse:
        if "id" in request.match_info:
            self._find(request)
        return web.FileResponse(_SITE / "index.html")

    async def _script(self, _request: web.Request) -> web.Response:
        script = (_SITE / "shop.js").read_text()
        if self.is_broken:
            script = script.replace("answer.json()", "answer.jsno()")
        return web.Response(text=script, content_type="text/javascript")

    async def _robots(self, _request: web.Request) -> web.Response:
        return web.Response(text=f"User-agent: *\nAllow: /\nSitemap: {self.url}/sitemap.xml\n")

    async def _sitemap(self, _request: web.Request) -> web.Response:
        entries = "".join(f"<url><loc>{url}</loc></url>\n" for url in self.page_urls)
        urlset = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">\n{entries}</urlset>'
        return web.Response(text=urlset, content_type="application/xml")

    async def _all_products(self, _request: web.Request) -> web.Response:
        return web.json_response([asdict(product) for product in self.products])

    async def _one_product(self, request: web.Request) -> web.Response:
        return web.json_response(asdict(self._find(request)))

    def _find(self, request: web.Request) -> Product:
        for product in self.products:
            if str(product.id) == request.match_info["id"]:
                return product
        raise web.HTTPNotFound

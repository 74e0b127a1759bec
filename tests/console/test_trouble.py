"""The parts of the views that appear only when something needs an operator."""

from tests.console.conftest import Visitor
from tests.support.probing import ROUTES, ProbedShop, product, product_rule
from tests.support.sitemaps import Maps


async def test_each_kind_of_trouble_shows_in_its_view(start_rota, site):
    probe = {"rules": [product_rule(site.url(""))], "canary": {"interval": 0, "min_sample": 1}}
    routes = [*ROUTES, {"match": "prefix", "path": "/cart", "mode": "passthrough"}]
    rota = await start_rota(routes=routes, change_probe=probe, sitemap={"shrink_min_urls": 1})
    shop, maps, visitor = ProbedShop(site, rota), Maps(site, rota), Visitor(rota)
    await shop.stock([1])
    for price in (20, 15):
        shop.put(1, product(price))
        await shop.run("canary")
    for pages in (["s1", "s2", "s3"], []):
        maps.lists(A=pages)
        await maps.walk()
    await rota.crawl(site.url("/cart/x"))
    overrides = {"rotation.status_sync_interval": "2m", "serve.swr_ttl": "3h"}
    await rota.admin("config", {"set": overrides})
    await rota.sql("UPDATE overrides SET file_hash = 'of another value'")
    await rota.sql(
        "INSERT INTO outbox (url, kind, summary, accepted_at, body_ids, priority, due_at, "
        "parked_at, parked_because) VALUES ('u', 'ask', '', now(), '{}', 1, now(), now(), 'a bug')"
    )
    await visitor.log_in()
    expected = {
        "/probe": ["tripped"],
        "/sitemaps": ["refused shrink", "shrank from 3 entries"],
        "/traffic": ["/cart/x"],
        "/queue": ["a bug"],
        "/invalidations": ["the canary"],
        "/config": ["masking", "redundant", "pending restart"],
    }
    for view, texts in expected.items():
        shown = (await visitor.get(view)).text.lower()
        assert [text for text in texts if text not in shown] == [], view

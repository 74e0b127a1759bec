"""With the documented edges, a broken Rota leaves crawlers no worse off than no Rota."""

import pytest

from tests.clients.edges import COMPAT, CRAWLER, Express, Nginx
from tests.support.site import SHELL

PATH = "/item/7%2F8?a=x%26y"


def assert_straight_from_the_origin(answer, site):
    assert (answer.status, answer.text) == (200, SHELL)
    (request,) = site.requests
    assert (request.raw_path, request.headers["user-agent"]) == (PATH, CRAWLER)
    assert "x-prerender-token" not in request.headers


@pytest.mark.parametrize("kind", [Express, Nginx])
async def test_crawlers_get_the_origin_while_rota_is_down(kind, start_rota, site):
    edge = kind()
    rota = await start_rota(["api"], domains=[edge.host], **COMPAT)
    async with edge.running(rota, site):
        await rota.stop("api")

        assert_straight_from_the_origin(await edge.ask(PATH), site)


async def test_nginx_hides_a_wrong_token_from_crawlers(start_rota, site):
    edge = Nginx()
    rota = await start_rota(["api"], domains=[edge.host], **COMPAT)
    async with edge.running(rota, site, token="outdated"):
        assert_straight_from_the_origin(await edge.ask(PATH), site)

ROUTES = [{"match": "prefix", "path": "/", "negative_cache": True}]


async def test_a_404_from_before_a_change_is_not_served(start_rota, site):
    rota = await start_rota(["api"], routes=ROUTES)
    launched, still_gone = (site.serve(path, "not here", status=404) for path in ("/a", "/b"))
    for url in (launched, still_gone):
        await rota.crawl_when(url, lambda answer: answer.cache == "negative")
    site.serve("/a", "launched")
    site.serve("/b", "discontinued", status=410)
    for url in (launched, still_gone):
        assert (await rota.admin("changed", {"url": url})).status < 300

    assert (await rota.crawl(launched)).text == "launched"
    remembered = await rota.crawl_when(still_gone, lambda answer: answer.cache == "negative")
    assert (remembered.status, remembered.text) == (410, "discontinued")

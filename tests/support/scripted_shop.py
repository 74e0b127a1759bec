"""A shop whose renders are scripted: a fleet that posts what `self.deploy` says of each URL."""

from rota.process.lifecycle import in_background
from tests.support.pages import good
from tests.support.waiting import until


class ScriptedShop:
    def __init__(self, rota, urls, deploy=good):
        self.rota, self.urls = rota, urls
        self.deploy = deploy
        self.renders = []
        self.is_stock = False
        self._held_back = {}

    def rendering(self):
        return in_background(self._render())

    async def _render(self):
        while True:
            for job in (await self.rota.fleet("claim", json={"limit": 1, "waitMs": 5000})).json:
                if self._held_back.get(job["url"], job) is None:
                    self._held_back[job["url"]] = job
                    continue
                variant, body = self.deploy(job["url"])
                # A stock worker's timing differs, or its result would look like a resend.
                render = {**variant, "renderTime": len(self.renders) / 1000}, body
                token = {} if self.is_stock else {"leaseToken": job["leaseToken"]}
                self.renders.append(job["url"])
                await self.rota.post_variants(job, render, render, **token)

    async def ask(self, *urls):
        for url in urls:
            assert (await self.rota.admin("revalidate", {"url": url})).status == 200

    async def hold_back(self, url):
        """Asks for a render, and gives its leased job to the caller to finish."""
        self._held_back[url] = None
        await self.ask(url)
        return await until(lambda: self._held_back[url])

    async def render(self, url, deploy=None):
        """One render, applied."""
        self.deploy = deploy or self.deploy
        before = (await self.rota.explain(url))["history"][:1]
        await self.ask(url)
        return await self.rota.explain_when(
            url,
            lambda found: (
                found["history"][:1] != before and found["history"][0]["kind"] == "result"
            ),
        )

    async def serves(self, url, text):
        answer = await self.rota.crawl(url)
        return answer.headers["x-rota-source"] == "cache" and text in answer.text

    async def all_serve(self, text, urls=None):
        for url in urls or self.urls:
            await until(lambda url=url: self.serves(url, text))

    async def incident(self, state="open"):
        query = "SELECT * FROM incidents WHERE state = $1 ORDER BY id DESC"
        return (await until(lambda: self.rota.sql(query, state)))[0]

    async def quiet(self):
        """Until no job is due and no event waits."""
        busy = (
            "SELECT FROM jobs WHERE NOT coalesce(wake_at > now(), false) UNION SELECT FROM outbox"
        )

        async def is_quiet():
            return not await self.rota.sql(busy)

        await until(is_quiet)

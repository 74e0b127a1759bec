import re
from html import unescape

import pytest
from playwright.async_api import async_playwright

from renderer.chromium import find_chromium
from tests.support.client import ADMIN_TOKEN

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=find_chromium(None), args=QUIET)
        yield chromium
        await chromium.close()


@pytest.fixture
async def tab(browser):
    """Fails its test on a script error or a breach of the Content-Security-Policy."""
    page, errors = await browser.new_page(), []

    def note(message):
        if message.type == "error" and "the server responded with a status" not in message.text:
            errors.append(message.text)

    page.set_default_timeout(20_000)
    page.on("console", note)
    page.on("pageerror", errors.append)
    yield page
    await page.close()
    assert not errors


class Visitor:
    """Posts forms with no browser, so that a test chooses every header."""

    def __init__(self, rota):
        self.rota, self.headers, self.csrf = rota, {}, ""

    async def log_in(self, **fields):
        answer = await self.post("/login", token=ADMIN_TOKEN, **fields)
        self.headers["cookie"] = answer.headers["set-cookie"].partition(";")[0]
        self.csrf = self.hidden_fields(await self.get("/inspect"))["csrf"]
        return answer

    async def get(self, path):
        url = f"{self.rota.control}/console{path}"
        return await self.rota.request("GET", url, headers=self.headers)

    async def post(self, path, headers=None, **fields):
        url, sent = f"{self.rota.control}/console{path}", self.headers | (headers or {})
        return await self.rota.request("POST", url, headers=sent, data={"csrf": self.csrf} | fields)

    @staticmethod
    def hidden_fields(answer):
        found = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', answer.text)
        return {name: unescape(value) for name, value in found}


@pytest.fixture
def visitor(bridge):
    return Visitor(bridge)

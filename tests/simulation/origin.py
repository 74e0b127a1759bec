"""A model site. Its pages have versions, and they fail, redirect and go noindex."""

from dataclasses import dataclass
from random import Random

URLS = tuple(f"https://shop.example/p/{number}" for number in range(4))

# What a render met. The invariants judge by these, never by what the rules made of the variant.
PAGE, FAILURE, VERDICT, REDIRECT = "page", "failure", "verdict", "redirect"

_GOOD = {"outcome": "rendered", "statusCode": 200, "isIndexable": True, "contentLength": 1}
_HTTP_ERROR = {"outcome": "non-indexable", "reason": "http-error", "isIndexable": False}
_FAILURES = (
    *({**_HTTP_ERROR, "statusCode": status} for status in (401, 403, 408, 429, 500, 503)),
    {"outcome": "error", "error": {"message": "timeout"}},
    {"outcome": "error", "error": {"message": "crash", "retryable": True}},
    {"outcome": "redirected", "statusCode": 503, "redirectedTo": "https://shop.example/sorry"},
    {"outcome": "redirected", "statusCode": 301},
)
_MOODS = {"well": 8, "flaky": 3, "down": 2, "noindex": 1, "gone": 1, "moved": 2, "script": 2}


@dataclass
class SitePage:
    version: int = 0
    mood: str = "well"
    destination: str = ""
    status: int = 301


@dataclass(frozen=True)
class Sight:
    """What one device saw."""

    kind: str
    variant: dict
    version: int | None = None


class Origin:
    def __init__(self, random: Random):
        self._random = random
        self.pages = {url: SitePage() for url in URLS}

    def edit(self, url):
        self.pages[url].version += 1
        return self.pages[url].version

    def swing(self, url):
        page, random = self.pages[url], self._random
        (page.mood,) = random.choices(list(_MOODS), list(_MOODS.values()))
        page.destination = random.choice([other for other in URLS if other != url])
        page.status = random.choice((301, 302, 308))

    def visit(self, url):
        page, random = self.pages[url], self._random
        if page.mood == "down" or random.random() < (0.5 if page.mood == "flaky" else 0.08):
            return Sight(FAILURE, random.choice(_FAILURES))
        if page.mood == "noindex":
            return Sight(VERDICT, {**_HTTP_ERROR, "statusCode": 200, "reason": "noindex"})
        if page.mood == "gone":
            return Sight(VERDICT, {**_HTTP_ERROR, "statusCode": 404})
        if page.mood not in ("moved", "script"):
            return Sight(PAGE, _GOOD, page.version)
        landing = self.pages[page.destination]
        if page.mood == "script" and landing.mood != "noindex":
            return Sight(REDIRECT, {**_GOOD, "redirectedTo": page.destination}, landing.version)
        variant = {"outcome": "redirected", "redirectedTo": page.destination}
        if page.mood == "script":
            return Sight(REDIRECT, {**variant, "statusCode": 200, "isIndexable": False})
        return Sight(REDIRECT, {**variant, "statusCode": page.status})

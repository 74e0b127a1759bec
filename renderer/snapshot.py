"""Turns a finished page into HTML, by running the post-processing scripts on a copy of it."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from renderer.errors import PageError
from renderer.scripts import load
from rota.domain.settings.renderer import PageSettings

Evaluate = Callable[..., Awaitable[Any]]

MAX_HTML_CHARS = 20_000_000
LAZY_URL_ATTRIBUTES = ("data-src", "data-lazy-src", "data-lazy", "data-original")


@dataclass(frozen=True, slots=True)
class Snapshot:
    html: str
    fingerprint: str


async def take_snapshot(evaluate: Evaluate, page: PageSettings) -> Snapshot:
    blocked_urls = []
    if page.remove_blocked and page.block_urls:
        # Matched here, since JavaScript would read some of the patterns differently.
        urls = await evaluate(load("resource_urls"), LAZY_URL_ATTRIBUTES)
        blocked_urls = list(filter(page.blocks_url, urls))
    steps = {
        "flatten_shadow": page.flatten_shadow,
        "lazy_images": page.lazy_images,
        "remove_blocked": blocked_urls,
        "inline_cssom": page.inline_cssom,
        "minify_css": page.minify_css,
        "strip_scripts": page.strip_scripts,
        "remove_selectors": page.remove_selectors,
        # A script that stays could add the elements that the pruned rules were for.
        "prune_css": page.prune_css and page.strip_scripts,
        "remove_attributes": page.remove_attributes,
    }
    options = {
        "lazyAttributes": LAZY_URL_ATTRIBUTES,
        "blockedUrls": blocked_urls,
        "removeSelectors": page.remove_selectors,
        "removeAttributes": page.remove_attributes,
        "maxChars": MAX_HTML_CHARS,
    }
    taken = await evaluate(_program(tuple(name for name in steps if steps[name])), options)
    if taken["html"] is None:
        raise PageError(
            "HTML_TOO_LARGE",
            f"the HTML has {taken['chars']:,} characters, and the limit is {MAX_HTML_CHARS:,}",
        )
    return Snapshot(taken["html"], hashlib.sha256(taken["content"].encode()).hexdigest())


@cache
def _program(steps: tuple[str, ...]) -> str:
    """One function, so that the page cannot change between the steps."""
    parts = ("copy_page", "css_tools", "page_content", "serialise")
    named = ",".join(f"{name}: {_expression(name)}" for name in parts)
    listed = ",".join(map(_expression, steps))
    return f"(options) => {_expression('snapshot')}({{{named}}}, [{listed}], options)"


def _expression(name: str) -> str:
    return f"(\n{load(name).rstrip().removesuffix(';')}\n)"

"""Product pages as a renderer posts them, healthy and after each kind of bad deploy."""

import json
from random import Random

from tests.support.client import failed, rendered

MENU = "<header><a href=/>Kettle and Co</a><nav><a href=/all>All products</a></nav></header>"
EXCEPTION = {"kind": "exception", "message": "TypeError: product is undefined"}
API_DOWN = {"kind": "request", "message": "API call answered 503", "url": "/api", "status": 503}
APOLOGY = f"<title>Shop</title>{MENU}<main><p>Sorry, that did not work.</p></main>"
SHELL = f"<title>Shop</title>{MENU}<main></main>"


def prose(seed, count=30):
    random = Random(seed)
    return " ".join("".join(random.choices("abcdefghiklmnoprstu", k=7)) for _ in range(count))


def product_html(name, price=10, *, head="", text=None):
    data = {"@type": "Product", "offers": {"price": price, "priceCurrency": "EUR"}}
    return (
        f"<title>{name}</title>{head}<script type=application/ld+json>{json.dumps(data)}</script>"
        f"{MENU}<main><h1>{name}</h1><p>{text or prose(name)}</p><p>{price} EUR</p></main>"
    )


def good(url, price=10, **fields):
    return rendered(product_html(url.rpartition("/")[2], price), **fields)


def _with_head(url, head, **fields):
    return rendered(product_html(url.rpartition("/")[2], head=head), isIndexable=False, **fields)


def _redirect(url, status, path="/maintenance"):
    to = "/".join(url.split("/")[:3]) + path
    return {"outcome": "redirected", "statusCode": status, "redirectedTo": to}, b""


# Each gives the variant and the body for a URL.
BAD_DEPLOYS = {
    "404": lambda url: failed(404),
    "503": lambda url: failed(503),
    "shell": lambda url: rendered(SHELL, problems=[EXCEPTION]),
    "apology": lambda url: rendered(APOLOGY, problems=[API_DOWN]),
    "silent apology": lambda url: rendered(APOLOGY),
    "noindex": lambda url: ({**failed(200)[0], "reason": "noindex"}, b""),
    "listed noindex": lambda url: _with_head(url, "<meta name=robots content=noindex>"),
    "canonical": lambda url: _with_head(url, "<link rel=canonical href=/>", declaredCanonical="/"),
    "302": lambda url: _redirect(url, 302),
    "301": lambda url: _redirect(url, 301),
}

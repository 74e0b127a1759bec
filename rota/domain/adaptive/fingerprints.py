"""The fingerprint of a page whose renderer sent none. It covers what Rota's own renderer's does."""

import hashlib

from selectolax.lexbor import LexborHTMLParser

# It keeps the fingerprint from being compared with a renderer's.
PREFIX = "html:"

_PARTS = {
    "meta[name=description i]": "content",
    "link[rel~=canonical i]": "href",
    "a[href], area[href]": "href",
}
_UNSEEN = "head, script, style, noscript, iframe, [hidden]"


def fingerprint_of(html: bytes) -> str:
    page = LexborHTMLParser(html)
    parts = [node.text(strip=True) for node in page.css('title, script[type*="ld+json" i]')]
    parts += [node.attrs.get(name) or "" for css, name in _PARTS.items() for node in page.css(css)]
    for node in reversed(page.css(_UNSEEN)):
        if node.tag != "html":
            node.decompose()
    parts += page.text(separator=" ").split()
    return PREFIX + hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()

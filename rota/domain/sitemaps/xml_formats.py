"""Which elements hold the entries of each XML format."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from lxml.etree import _Element as Element

from rota.domain.sitemaps.dates import parse_lastmod
from rota.domain.sitemaps.documents import Entry, Kind
from rota.domain.sitemaps.locs import PADDING, clean_loc
from rota.domain.sitemaps.xml_repair import restore_controls

_MAX_CHANGEFREQ_CHARS = 32
_PLAIN_URL_FIELDS = frozenset(("loc", "lastmod", "changefreq", "priority"))


class XmlFormat(NamedTuple):
    kind: Kind
    entry_name: str
    read: Callable[[Element], list[Entry]]


@lru_cache(maxsize=64)
def split_tag(tag: str) -> tuple[str, str]:
    """The namespace or undeclared prefix, and the name, both in lower case."""
    qualifier, _, name = tag.lower().replace("}", ":").rpartition(":")
    return qualifier, name


def _fields(entry: Element) -> Iterator[tuple[str, Element]]:
    """Its children, less extensions such as `image:loc`."""
    own_qualifier = split_tag(entry.tag)[0]
    for child in entry:
        qualifier, name = split_tag(child.tag)
        if qualifier == own_qualifier or not qualifier:
            yield name, child


def _text(element: Element) -> str:
    # Text that markup interrupts is only the start of a value.
    return "" if len(element) else restore_controls(element.text or "").strip(PADDING)


def _read_url(url: Element) -> list[Entry]:
    # Runs for every page of a site, so plain names and plain text skip the helpers.
    loc, changefreq, lastmod = "", None, None
    for field in url:
        name = field.tag
        if name not in _PLAIN_URL_FIELDS:
            qualifier, name = split_tag(name)
            if qualifier and qualifier != split_tag(url.tag)[0]:
                continue
        text = field.text
        if not text or len(field):
            continue
        text = (text if text.isascii() else restore_controls(text)).strip(PADDING)
        if name == "loc":
            loc = loc or clean_loc(text)
        elif name == "lastmod":
            lastmod = parse_lastmod(text)
        elif name == "changefreq" and len(text) <= _MAX_CHANGEFREQ_CHARS and text.isprintable():
            changefreq = text.lower() or None
    return [Entry(loc, changefreq, lastmod)]


def _read_sitemap(sitemap: Element) -> list[Entry]:
    fields = list(_fields(sitemap))
    locs = [_text(field) for name, field in fields if name == "loc"]
    if not locs:
        has_markup_in_text = any(name != "lastmod" for name, _ in fields)
        texts = (sitemap.text, *(child.tail for child in sitemap))
        bare = [text for text in texts if text and not text.isspace()]
        locs = [restore_controls(bare[0]) if len(bare) == 1 and not has_markup_in_text else ""]
    return [Entry(clean_loc(loc)) for loc in locs]


def _read_rss_item(item: Element) -> list[Entry]:
    link = permalink = ""
    for name, field in _fields(item):
        if name == "link":
            link = link or _text(field)
        elif name == "guid" and _attribute(field, "ispermalink").lower() in ("", "true"):
            permalink = _text(field)
    return [Entry(clean_loc(link or permalink))]


def _read_atom_entry(entry: Element) -> list[Entry]:
    for name, field in _fields(entry):
        if name == "link" and _attribute(field, "rel").lower() in ("", "alternate"):
            return [Entry(clean_loc(_attribute(field, "href")))]
    return [Entry("")]


def _attribute(element: Element, name: str) -> str:
    values = (str(value) for key, value in element.items() if key.lower() == name)
    return restore_controls(next(values, "")).strip(PADDING)


FORMATS_BY_ROOT = {
    "urlset": XmlFormat(Kind.URLSET, "url", _read_url),
    "sitemapindex": XmlFormat(Kind.INDEX, "sitemap", _read_sitemap),
    "rss": XmlFormat(Kind.FEED, "item", _read_rss_item),
    "rdf": XmlFormat(Kind.FEED, "item", _read_rss_item),
    "feed": XmlFormat(Kind.FEED, "entry", _read_atom_entry),
}

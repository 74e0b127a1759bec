"""A robots.txt, read as an index of the sitemaps that it names."""

import re

from rota.domain.sitemaps.decoding import decode_fragment, unzipped
from rota.domain.sitemaps.documents import Document, Entry, Kind
from rota.domain.sitemaps.locs import PADDING, clean_loc

MAX_ROBOTS_BYTES = 500 * 1024


def read_robots(raw: bytes, origin: str) -> Document:
    head = b""
    for chunk in unzipped(raw):
        head += chunk
        if len(head) > MAX_ROBOTS_BYTES:
            break
    lines = re.split(r"[\r\n]", decode_fragment(head[:MAX_ROBOTS_BYTES]))
    warnings = []
    if len(head) > MAX_ROBOTS_BYTES:
        lines.pop()
        warnings.append(f"only its first {MAX_ROBOTS_BYTES // 1024} KiB are read")
    entries = []
    for line in lines:
        name, _, value = line.partition("#")[0].partition(":")
        if name.strip(PADDING).lower() == "sitemap" and value.strip(PADDING):
            entries.append(Entry(clean_loc(value)))
    return Document(Kind.INDEX, iter(entries or [Entry(f"{origin}/sitemap.xml")]), warnings)

"""Reads a sitemap of any format, which is told by its content alone."""

import re
from collections.abc import Iterator
from itertools import chain

from rota.domain.sitemaps.decoding import text_chunks
from rota.domain.sitemaps.documents import Document, DocumentError, Entry, Kind
from rota.domain.sitemaps.locs import PADDING
from rota.domain.sitemaps.text_entries import read_text
from rota.domain.sitemaps.xml_entries import read_xml

PROTOCOL_MAX_ENTRIES = 50_000

# After a script's warning, say. As text, such a document would give only some of its URLs.
_ROOT_AFTER_TEXT = re.compile(r"<(?:\?xml|urlset|sitemapindex|html|!doctype)[\s>]", re.I)


def read_document(raw: bytes) -> Document:
    """`raw` may be gzipped. Threads may take turns at advancing the entries."""
    chunks = text_chunks(raw)
    head = next(filter(None, (chunk.lstrip(PADDING) for chunk in chunks)), "")
    if not head:
        raise DocumentError("its body is empty")
    chunks = chain([head], chunks)
    if head.startswith("<") or _ROOT_AFTER_TEXT.search(head):
        document = read_xml(chunks)
    else:
        document = Document(Kind.URLSET, read_text(chunks))
    return Document(document.kind, _counted(document), document.warnings)


def _counted(document: Document) -> Iterator[Entry]:
    count = 0
    for entry in document.entries:
        count += 1
        yield entry
    if count > PROTOCOL_MAX_ENTRIES:
        document.warnings.append(
            f"it has {count:,} entries, and search engines read only {PROTOCOL_MAX_ENTRIES:,}"
        )

"""Streams the entries of a text sitemap: one URL a line."""

import re
from collections.abc import Iterator
from itertools import chain

from rota.domain.sitemaps.documents import DocumentError, Entry
from rota.domain.sitemaps.locs import PADDING, UNREADABLE, clean_loc
from rota.domain.urls import MAX_RAW_URL_CHARS, BadUrlError, parse_url

_LINE_BREAKS = re.compile(r"[\r\n]+")
# So that a large file of something else fails quickly.
_MAX_LINES_BEFORE_A_URL = 50_000


def read_text(chunks: Iterator[str]) -> Iterator[Entry]:
    has_url = False
    for number, line in enumerate(_filled_lines(chunks)):
        loc = clean_loc(_unquoted(line))
        has_url = has_url or _is_url(loc)
        if not has_url and number >= _MAX_LINES_BEFORE_A_URL:
            break
        yield Entry(loc)
    if not has_url:
        raise DocumentError("it is text with no valid URL, not a sitemap")


def _filled_lines(chunks: Iterator[str]) -> Iterator[str]:
    unfinished = ""
    for chunk in chain(chunks, ["\n"]):
        *lines, unfinished = _LINE_BREAKS.split(unfinished + chunk)
        for line in lines:
            if filled := line.strip(PADDING):
                yield filled
        if len(unfinished) > 2 * MAX_RAW_URL_CHARS:
            unfinished = unfinished.strip(PADDING) and UNREADABLE


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a cell that holds a comma."""
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"' and '"' not in line[1:-1]
    return line[1:-1] if is_quoted else line


def _is_url(loc: str) -> bool:
    try:
        parse_url(loc)
    except BadUrlError:
        return False
    return True

"""An entry's address, from the text that a document gives for it."""

from rota.domain.urls import MAX_RAW_URL_CHARS

PADDING = "".join(map(chr, range(0x21))) + "\x85\xa0\u200b\u2028\u2029\u202f\u3000\ufeff"
UNREADABLE = "\ufffd"
"""Stands where some of the text was lost."""

# As a URL parser would write them. PostgreSQL cannot store a NUL.
_ESCAPED_CONTROLS = {code: f"%{code:02X}" for code in range(32) if chr(code) not in "\t\n\r"}


def clean_loc(text: str) -> str:
    """Empty, and so invalid, where the address cannot be known: a guess would be another page."""
    loc = text.strip(PADDING)
    has_swallowed_markup = "<![CDATA[" in loc
    if len(loc) > MAX_RAW_URL_CHARS or UNREADABLE in loc or has_swallowed_markup:
        return ""
    return loc if loc.isprintable() else loc.translate(_ESCAPED_CONTROLS)

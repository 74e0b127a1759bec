"""What a crawler's request headers ask of a page: which form, and whether it has it already."""

from email.utils import parsedate_to_datetime
from functools import lru_cache

from rota.domain.encodings import IDENTITY, is_accepted


def is_unmodified(
    if_none_match: str | None, if_modified_since: str | None, etag: str | None, modified: str | None
) -> bool:
    if if_none_match is not None:
        held = {tag.strip().removeprefix("W/") for tag in if_none_match.split(",")}
        return "*" in held or (etag is not None and etag.removeprefix("W/") in held)
    if if_modified_since is None or modified is None:
        return False
    try:
        return parsedate_to_datetime(modified) <= parsedate_to_datetime(if_modified_since)
    except (TypeError, ValueError, OverflowError):
        return False


@lru_cache(maxsize=256)
def choose_encoding(stored: str, accept_encoding: str) -> str:
    """The stored one if it will do, since any other costs a transcoding."""
    return next(
        (name for name in (stored, "br", "gzip") if is_accepted(name, accept_encoding)), IDENTITY
    )


def prefers_markdown(accept: str) -> bool:
    """Only by name. On a tie with HTML, the one that is listed first wins."""
    if "markdown" not in accept.lower():
        return False
    ranked = []
    for place, item in enumerate(accept.lower().replace(" ", "").split(",")):
        name, *parameters = item.split(";")
        try:
            weight = next((float(one[2:]) for one in parameters if one.startswith("q=")), 1.0)
        except ValueError:
            continue
        if weight > 0 and name in ("text/markdown", "text/html", "text/*", "*/*"):
            ranked.append((-weight, "*" in name, place, name))
    return bool(ranked) and min(ranked)[-1] == "text/markdown"

"""Reads prices and availability, however a page or an endpoint spells them."""

import re
from collections.abc import Collection
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

_IN_STOCK = ("instock", "instoreonly", "onlineonly", "limitedavailability", "available")
_OUT_OF_STOCK = ("outofstock", "soldout", "discontinued", "unavailable")
# No commas: 1,299 is two prices in two countries, and a guess would read as a mismatch.
_NUMBER = re.compile(r"\s*[$€£¥]?\s*(-?\d{1,15}(?:\.\d*)?)\s*")
_CENT = Decimal("0.01")


def number_of(value: Any) -> Decimal | None:
    found = _NUMBER.fullmatch(str(value)) if type(value) in (str, int, float) else None
    return Decimal(found[1]) if found else None


def price_of(value: Any) -> str | None:
    number = number_of(value)
    return None if number is None else str(number.quantize(_CENT, ROUND_HALF_UP))


def prices_of(value: Any) -> set[str]:
    """The readable prices of one value or a list."""
    return {price for item in _items(value) if (price := price_of(item))}


def availability_of(
    value: Any, available: Collection[str | int] = (), unavailable: Collection[str | int] = ()
) -> bool | None:
    """None if it is unknown. A list is true if any item is, and false if all are."""
    if isinstance(value, list):
        items = [availability_of(item, available, unavailable) for item in value]
        return any(items) or (False if items and None not in items else None)
    if isinstance(value, bool) or value is None:
        return value
    word = _word(value)
    for words, meaning in ((available, True), (unavailable, False)):
        if word in map(_word, words):
            return meaning
    return True if word in _IN_STOCK else False if word in _OUT_OF_STOCK else None


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _word(value: Any) -> str:
    """A number or a symbol stays whole: -1 is not 1, and + is not -."""
    text = str(value).strip()
    word = "".join(filter(str.isalnum, text.rpartition("/")[2].lower()))
    return word if word and number_of(value) is None else text

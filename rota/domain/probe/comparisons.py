"""Compares an endpoint's slots with a page record. None means void: one side is unknown."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import ada_url

from rota.domain.escapes import normalise_escapes
from rota.domain.probe.records import PageRecord
from rota.domain.probe.values import availability_of, number_of, price_of, prices_of
from rota.domain.settings.probe_rules import CheckedField, PageCheck

Agreement = bool | None
Sku = tuple[bool | None, str | None]
"""Its availability and its price."""

_ANY_BASE = "https://base.invalid/"


@dataclass(frozen=True, slots=True)
class Comparison:
    price: Agreement = None
    availability: Agreement = None
    fields: Sequence[Agreement] = ()
    """In the order of the rule's fields, armed or not."""

    @property
    def pair(self) -> Agreement:
        return all_of((self.price, self.availability))


def all_of(agreements: Iterable[Agreement]) -> Agreement:
    """Void ones do not count, unless all are."""
    known = [agreement for agreement in agreements if agreement is not None]
    return all(known) if known else None


def compare(check: PageCheck, slots: Sequence[Any] | None, record: PageRecord | None) -> Comparison:
    if slots is None or record is None:
        return Comparison(fields=[None] * len(check.fields))
    price = availability = None
    if check.price_from is not None and check.available_from is not None:
        if (prices := prices_of(slots[check.price_from])) and record["prices"]:
            price = prices.issubset(record["prices"])
        availability = _equal(_available(check, slots[check.available_from]), record["available"])
    fields = [compare_field(check, field, slots[field.slot], record) for field in check.fields]
    return Comparison(price, availability, fields)


def fact_of(field: CheckedField, record: PageRecord) -> Any:
    return (record["facts"] or {}).get(field.fact)


def compare_field(
    check: PageCheck, field: CheckedField, value: Any, record: PageRecord
) -> Agreement:
    fact = fact_of(field, record)
    if value is None or fact is None:
        return None
    match field.compare:
        case "text":
            return _equal(_text(value), _text(fact))
        case "path":
            return _equal(_path(value), _path(fact))
        case "number":
            ours, theirs = number_of(value), number_of(fact)
            if ours is None or theirs is None:
                return None
            return abs(ours - theirs) <= Decimal(str(field.tolerance))
        case "price_set":
            return _equal(prices_of(value) or None, prices_of([offer[1] for offer in fact]) or None)
        case "names":
            names = list(map(_text, value)) if isinstance(value, list) else []
            if not names or None in names:
                return None
            return list(map(_text, fact[-len(names) :])) == names
        case "skus":
            page = _page_skus(fact)
            listed = _endpoint_skus(check, value)
            return all_of(_same_sku(listed[sku], page[sku]) for sku in listed if sku in page)


def shows_change(
    check: PageCheck, field: CheckedField, old: Any, new: Any, record: PageRecord
) -> Agreement:
    """Whether the page has the new value and not the old one."""
    has_new = compare_field(check, field, new, record)
    if not has_new:
        return has_new
    if field.compare != "skus":
        return not compare_field(check, field, old, record)
    before, after = _endpoint_skus(check, old), _endpoint_skus(check, new)
    page = _page_skus(fact_of(field, record))
    changed = [sku for sku in {*before, *after} if before.get(sku) != after.get(sku)]
    return bool(changed) and all(
        sku in page
        and sku in after
        and _same_sku(after[sku], page[sku])
        and not (sku in before and _same_sku(before[sku], page[sku]))
        for sku in changed
    )


def _equal(ours: Any, theirs: Any) -> Agreement:
    return None if ours is None or theirs is None else bool(ours == theirs)


def _available(check: PageCheck, value: Any) -> bool | None:
    return availability_of(value, check.available_values, check.unavailable_values)


def _text(value: Any) -> str | None:
    if type(value) not in (str, int, float):
        return None
    return " ".join(unicodedata.normalize("NFC", str(value)).split()) or None


def _path(value: Any) -> str | None:
    if not (isinstance(value, str) and value.strip()):
        return None
    try:
        return normalise_escapes(ada_url.URL(value, _ANY_BASE).pathname, "")
    except ValueError:
        return None


def _endpoint_skus(check: PageCheck, value: Any) -> dict[str, Sku]:
    rows = value if isinstance(value, list) else []
    return _unique(
        [(sku, (_available(check, stock), price_of(price))) for sku, stock, price in rows]
    )


def _page_skus(offers: Any) -> dict[str, Sku]:
    return _unique(
        [(sku, (availability_of(stock), price_of(price))) for sku, price, _, stock in offers]
    )


def _unique(rows: Sequence[tuple[Any, Sku]]) -> dict[str, Sku]:
    named = [(name, sku) for raw, sku in rows if (name := _text(raw))]
    counts = Counter(name for name, _ in named)
    return {name: sku for name, sku in named if counts[name] == 1}


def _same_sku(ours: Sku, theirs: Sku) -> Agreement:
    return all_of(map(_equal, ours, theirs))

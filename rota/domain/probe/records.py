"""What the probe keeps per URL: the origin's last word, and the rendered page's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from rota.domain.fleet.wire import PageFacts, Variant
from rota.domain.probe.paths import canonical_json
from rota.domain.probe.values import availability_of, prices_of

MAX_FACTS_CHARS = 16 * 1024


class PageRecord(TypedDict):
    """What the latest render says. A part that could not be read is None."""

    prices: list[str] | None
    available: bool | None
    facts: dict[str, Any] | None
    """By the names that a rule's `fact` uses."""


@dataclass(frozen=True, slots=True)
class ProbeState:
    url: str
    signature: str | None = None
    """The baseline, with the next three fields."""
    rule_fingerprint: str | None = None
    written_at: datetime | None = None
    is_reprobed: bool = False
    covered_at: datetime | None = None
    """When a change from the baseline was first left to an invalidation."""
    observed_at: datetime | None = None
    """Kept current only in anchored mode."""
    record: PageRecord | None = None
    record_at: datetime | None = None
    verified_at: datetime | None = None
    verified_record_at: datetime | None = None
    status_asked_at: datetime | None = None
    """When a mass status change asked for a render, and left the baseline alone."""


def page_record(stored: Sequence[Variant], default_devices: Collection[str]) -> PageRecord:
    facts = next((variant.page_facts for variant in stored if variant.page_facts), None)
    flat = next((variant.structured_offers for variant in stored if variant.structured_offers), [])
    named = _by_name(facts) if facts else None
    # The older page of a device that was not stored may say otherwise.
    has_all_devices = {variant.device_type for variant in stored}.issuperset(default_devices)
    return {
        "prices": sorted(prices_of(flat[0::3])) or None,
        "available": availability_of(flat[2::3]),
        "facts": named
        if has_all_devices and len(canonical_json(named)) <= MAX_FACTS_CHARS
        else None,
    }


def _by_name(facts: PageFacts) -> dict[str, Any]:
    named = facts.model_dump(mode="json")
    product = named.pop("product") or {}
    product["rating.value"], product["rating.count"] = product.pop("rating", None) or (None, None)
    named |= {f"product.{name}": value for name, value in product.items()}
    return {name: value for name, value in named.items() if value is not None}
